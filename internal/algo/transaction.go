package algo

// MaxTxKeys is the maximum number of keys in one transaction.
const MaxTxKeys = 64

// TxOp is one operation of a transaction: the Op, the state of its key, and its outcome.
type TxOp struct {
	Op    *Op
	State *State

	Result  *Result
	Detail  *ResultDetail
	Changed bool
}

// Transact runs Ops on distinct keys as one transaction. Either all of them are attempts, or none is.
//
// Attempts are allowed all or nothing, except for shadow attempts. If any is denied, only the first denied Op is
// applied, so only that one counts as a denial or triggers a lockout. The other results come from a dry run.
func Transact(ops []TxOp, at ClockReading) {
	firstDenied := -1
	needsDryRun := ops[0].Op.Kind.IsAttempt() && !allCanUseFastPath(ops, at.Clock)
	for i := 0; needsDryRun && i < len(ops); i++ {
		txOp := &ops[i]
		txOp.Changed = txOp.State.applySlowPath(txOp.Op, at, true, txOp.Result, txOp.Detail)
		if firstDenied < 0 && !txOp.Result.Allowed && !txOp.Op.Shadow {
			firstDenied = i
		}
	}
	for i := range ops {
		if txOp := &ops[i]; firstDenied < 0 || i == firstDenied {
			*txOp.Result = Result{}
			txOp.Changed = txOp.State.Apply(txOp.Op, at, txOp.Result, txOp.Detail) || txOp.Changed
		}
	}
}

func allCanUseFastPath(ops []TxOp, now int64) bool {
	var u Usage
	for i := range ops {
		if !ops[i].State.canUseFastPath(ops[i].Op, now, &u) {
			return false
		}
	}
	return true
}
