// Package sqltest contains the tests that import an SQL driver. It is outside the root module, so that the library's
// users download no driver.
package sqltest
