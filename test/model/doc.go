// Package model checks the rate limiting arithmetic against a reference model. [Run] applies a seeded trace of random
// calls to the model, to package algo and to any other [Implementation], and fails unless they return the same results
// and store the same bytes.
//
// The model is slow, and as simple as possible. It keeps every charge, computes with big integers, and finds times by
// binary search. From package algo it uses only the types of operations and results.
//
// To run more seeds, or to replay one:
//
//	go test ./test/model -run Trace -traces 5000
//	go test ./test/model -run Trace -traces 1 -seed 1234
package model
