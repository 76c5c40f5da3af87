package valkeystore

import (
	"context"
	"fmt"
	"sync"

	"github.com/valkey-io/valkey-go"

	"github.com/ratelimiter/ratelimiter/internal/algo"
	"github.com/ratelimiter/ratelimiter/internal/batcher"
)

// maxAttempts limits the round trips of one batch. Only what the server did not execute is sent again: after NOSCRIPT,
// after an error caused by one of several keys, or with updated calendar periods.
const maxAttempts = 6

// batchRequest is one batch in progress.
type batchRequest struct {
	store       *Store
	client      valkey.CommandClient // nil while there is no connection
	scriptCalls []scriptCall         // to send next
	state       algo.State

	executed  bool       // the server has run a script, or rejected one for a reason specific to its calls
	outage    errorClass // the last error that would affect any call
	rejection errorClass // the last error that is specific to some calls

	counters, quotas []*batcher.MergedCalls
	command          []string
}

var batchRequests = sync.Pool{New: func() any { return new(batchRequest) }}

// newPipelinedRequest plans a batch for the current pipelined client.
func (s *Store) newPipelinedRequest(groups []batcher.MergedCalls) *batchRequest {
	client := s.opts.Client()
	// If the client was replaced meanwhile, MultiKey described another server.
	return s.newBatchRequest(client, s.multiKey(client) && s.opts.Client() == client, groups)
}

// newBatchRequest plans a batch. multiKey means that one script call may have several keys.
func (s *Store) newBatchRequest(client valkey.CommandClient, multiKey bool, groups []batcher.MergedCalls) *batchRequest {
	x := batchRequests.Get().(*batchRequest)
	x.store, x.client = s, client
	for i := range groups {
		if g := &groups[i]; firstItem(g).Op.Rules == nil {
			x.counters = append(x.counters, g)
		} else {
			x.quotas = append(x.quotas, g)
		}
	}
	x.plan(counterScript, x.counters, multiKey)
	x.plan(quotaScript, x.quotas, multiKey)
	return x
}

func (req *batchRequest) recycle() {
	clear(req.scriptCalls[:cap(req.scriptCalls)])
	*req = batchRequest{scriptCalls: req.scriptCalls[:0], state: req.state, counters: req.counters[:0], quotas: req.quotas[:0], command: req.command[:0]}
	batchRequests.Put(req)
}

// firstItem returns the operation that a group's calls share, or the first item of a transaction.
func firstItem(g *batcher.MergedCalls) *batcher.Item { return &g.First.Items[0] }

// plan adds one script call for all the groups if multiKey is set, and otherwise one for each.
func (req *batchRequest) plan(s *script, groups []*batcher.MergedCalls, multiKey bool) {
	if multiKey && len(groups) > 0 {
		req.scriptCalls = append(req.scriptCalls, scriptCall{script: s, groups: groupEqualOps(groups)})
		return
	}
	for i, g := range groups {
		if g.IsTransaction() {
			g.Fail(batcher.ErrTxUnsupported, false)
		} else {
			req.scriptCalls = append(req.scriptCalls, scriptCall{script: s, groups: groups[i : i+1]})
		}
	}
}

// sendAndRecycle is send followed by recycle.
func (req *batchRequest) sendAndRecycle(ctx context.Context) error {
	defer req.recycle()
	err := req.send(ctx)
	if err != nil {
		req.store.failed.Store(true)
	}
	return err
}

// send sends the planned script calls, until none is left to retry.
func (req *batchRequest) send(ctx context.Context) error {
	for attempt := 0; len(req.scriptCalls) > 0; attempt++ {
		sending := req.scriptCalls
		req.scriptCalls = req.scriptCalls[len(sending):]
		switch {
		case req.client == nil:
			req.failAll(sending, errNoConnection)
		case attempt == maxAttempts:
			req.failAll(sending, batcher.NewStoreError(fmt.Sprintf("script not executed after %d attempts", maxAttempts)))
		case len(sending) == 1:
			req.receive(&sending[0], req.client.Do(ctx, req.build(&sending[0])))
		default:
			cmds := make([]valkey.Completed, len(sending))
			for i := range sending {
				cmds[i] = req.build(&sending[i])
			}
			for i, result := range req.client.DoMulti(ctx, cmds...) {
				req.receive(&sending[i], result)
			}
		}
		req.scriptCalls = append(sending[:0], req.scriptCalls...)
	}
	if req.executed {
		return nil
	}
	return req.outage.err
}

func (req *batchRequest) failAll(scriptCalls []scriptCall, err error) {
	for i := range scriptCalls {
		scriptCalls[i].fail(err, false)
	}
	req.outage = errorClass{err: err}
}

func (req *batchRequest) build(r *scriptCall) valkey.Completed {
	// Keys hashes its argument to route the command. Only single-key commands need routing.
	command := req.buildCommand(r)
	return req.client.B().Arbitrary(command[:3]...).Keys(command[3]).Args(command[4:]...).Build()
}

// receive fills in the replies of a script call, or plans to send its operations again.
func (req *batchRequest) receive(r *scriptCall, result valkey.ValkeyResult) {
	reply, err := result.ToMessage()
	if err == nil {
		req.executed = true
		r.script.decode(req, r, reply)
		return
	}
	class := classifyError(err)
	switch {
	case class.noScript && !r.withSource:
		retry := *r
		retry.withSource = true
		req.scriptCalls = append(req.scriptCalls, retry)
		return
	case class.keyRelated && r.keyCount() > 1:
		if class.crossSlot {
			req.store.sharded.Store(true)
		}
		req.plan(r.script, r.groups, false)
		return
	case class.callSpecific:
		req.executed, req.rejection = true, class
	default:
		req.outage = class
	}
	r.fail(class.err, class.inDoubt)
}
