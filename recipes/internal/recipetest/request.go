package recipetest

import (
	"io"
	"maps"
	"net/http"
	"strings"
	"sync"
	"testing"
)

var client = &http.Client{Timeout: WaitTimeout, Transport: &http.Transport{}}

// Response is an HTTP response with its body read. If the request failed, Status is 0 and Body is the error text.
type Response struct {
	Status int
	Header http.Header
	Body   string
}

// Get sends a GET request with headers such as "Accept: text/plain".
func Get(url string, headers ...string) Response {
	return sendRequest(http.MethodGet, url, "", headers)
}

// Post sends a URL-encoded form.
func Post(url, form string, headers ...string) Response {
	return sendRequest(http.MethodPost, url, form, append([]string{"Content-Type: application/x-www-form-urlencoded"}, headers...))
}

// Head sends a HEAD request.
func Head(url string) Response { return sendRequest(http.MethodHead, url, "", nil) }

func sendRequest(method, url, body string, headers []string) Response {
	req, err := http.NewRequest(method, url, strings.NewReader(body))
	if err != nil {
		return Response{Body: err.Error()}
	}
	for _, line := range headers {
		name, value, _ := strings.Cut(line, ": ")
		req.Header.Add(name, value)
	}
	resp, err := client.Do(req)
	if err != nil {
		return Response{Body: err.Error()}
	}
	defer resp.Body.Close()
	content, err := io.ReadAll(resp.Body)
	if err != nil {
		return Response{Body: err.Error()}
	}
	return Response{resp.StatusCode, resp.Header, string(content)}
}

// AssertStatus fails the test unless r has the given status. It returns r.
func (r Response) AssertStatus(t *testing.T, status int) Response {
	t.Helper()
	if r.Status != status {
		t.Fatalf("got status %d, want %d; body: %s", r.Status, status, r.Body)
	}
	return r
}

// AssertParallelStatuses sends requests concurrently, and compares the number of responses with each status to want.
// The number of requests is the sum of want's values.
func AssertParallelStatuses(t *testing.T, want map[int]int, request func(i int) Response) {
	t.Helper()
	var total int
	for _, n := range want {
		total += n
	}
	statuses := make([]int, total)
	var requests sync.WaitGroup
	for i := range statuses {
		requests.Go(func() { statuses[i] = request(i).Status })
	}
	requests.Wait()
	got := map[int]int{}
	for _, status := range statuses {
		got[status]++
	}
	if !maps.Equal(got, want) {
		t.Fatalf("requests by status: got %v, want %v", got, want)
	}
}
