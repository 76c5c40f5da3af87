// Package bench benchmarks this library against other rate limiters, the baselines. It is a separate module, so that
// users of the library do not download them. Run it with "make bench".
package bench
