package main

import (
	"net/url"
	"testing"

	"github.com/ratelimiter/ratelimiter/recipes/internal/recipetest"
)

func TestMain(m *testing.M) { recipetest.Main(m, main) }

func signIn(s *recipetest.Server, email, password string) recipetest.Response {
	return recipetest.Post(s.URL+"/login", url.Values{"email": {email}, "password": {password}}.Encode())
}
