package main

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"time"
)

const (
	pageCount          = 3
	maxAttemptsPerPage = 3
	maxPageBytes       = 1 << 20
)

// Run is the worker loop. It syncs each time that Wait admits this replica.
func (q *requestor) Run(ctx context.Context) error {
	for ctx.Err() == nil {
		if err := q.syncPages(ctx); err != nil && ctx.Err() == nil {
			q.log.Warn("sync failed", "error", err)
			// Wait returns a store error immediately, so without this delay the loop would spin during an outage.
			select {
			case <-time.After(time.Second):
			case <-ctx.Done():
			}
		}
	}
	return ctx.Err()
}

func (q *requestor) syncPages(ctx context.Context) error {
	if err := q.limiter.Wait(ctx, "sync", 1, q.config.Load().SyncEvery); err != nil {
		return err
	}
	for page := 1; page <= pageCount; page++ {
		// Transport does not retry, but it delays the next attempt by the vendor's Retry-After.
		status, err := q.fetchPage(ctx, page)
		for attempt := 1; attempt < maxAttemptsPerPage && status == http.StatusTooManyRequests; attempt++ {
			status, err = q.fetchPage(ctx, page)
		}
		if err != nil {
			return err
		}
		if status != http.StatusOK {
			return fmt.Errorf("page %d: got status %d, expected 200", page, status)
		}
	}
	return nil
}

func (q *requestor) fetchPage(ctx context.Context, page int) (status int, err error) {
	url := q.fakeUpstream.URL + "/" + strconv.Itoa(page)
	if vendor := q.config.Load().Vendor.Parsed; vendor != nil {
		url = vendor.JoinPath(strconv.Itoa(page)).String()
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return 0, err
	}
	resp, err := q.client.Do(req)
	if err != nil {
		return 0, err
	}
	defer resp.Body.Close()
	q.log.Info("vendor response received", "page", page, "status", resp.StatusCode)
	_, err = io.Copy(io.Discard, io.LimitReader(resp.Body, maxPageBytes))
	return resp.StatusCode, err
}
