package rig

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
)

// A managed broker serves RabbitMQ's management API.
type managed interface{ managementURL() string }

// ManagementURL returns the URL of the broker's management API, without credentials or a
// trailing slash. The credentials of URL may do anything there.
func (r *Rig) ManagementURL(t testing.TB) string {
	t.Helper()
	what := "serve the management API"
	switch r.backend.(type) {
	case external, controlled:
		if url := os.Getenv("ACKQ_TEST_MANAGEMENT_URL"); url != "" {
			return strings.TrimSuffix(url, "/")
		}
		what += " without ACKQ_TEST_MANAGEMENT_URL"
	}
	return need[managed](t, r, what).managementURL()
}

// CallManagementAPI sends body, if not nil, as JSON to the management API, and returns the
// answer. The path follows /api, and its parts are escaped here:
//
//	mq.Manage(t, "PUT", map[string]any{"value": 5}, "vhost-limits", vhost, "max-queues")
func (r *Rig) CallManagementAPI(t testing.TB, method string, body any, path ...string) []byte {
	t.Helper()
	answer, err := r.management(t).call(method, body, path...)
	must(t, "call the management API", err)
	return answer
}

// QueryManagementAPI is Manage for a GET with a query, such as "disable_stats=true".
func (r *Rig) QueryManagementAPI(t testing.TB, query string, path ...string) []byte {
	t.Helper()
	m := r.management(t)
	m.query = "?" + query
	answer, err := m.call(http.MethodGet, nil, path...)
	must(t, "call the management API", err)
	return answer
}

// management is a client of that API. It is a policySetter and a vhostMaker.
type management struct{ url, query, user, password string }

func (r *Rig) management(t testing.TB) management {
	t.Helper()
	uri, err := amqp.ParseURI(r.URL(t))
	must(t, "parse the broker's URL", err)
	return management{url: r.ManagementURL(t), user: uri.Username, password: uri.Password}
}

// call treats a DELETE that returns 404 as a success.
func (m management) call(method string, body any, path ...string) ([]byte, error) {
	target := "/api"
	for _, part := range path {
		target += "/" + url.PathEscape(part)
	}
	var content bytes.Buffer
	if body != nil {
		if err := json.NewEncoder(&content).Encode(body); err != nil {
			return nil, err
		}
	}
	ctx, cancel := context.WithTimeout(context.Background(), Timeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, method, m.url+target+m.query, &content)
	if err != nil {
		return nil, err
	}
	request.Close = true // an idle connection would count as a leaked goroutine
	request.SetBasicAuth(m.user, m.password)
	request.Header.Set("Content-Type", "application/json")
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, err
	}
	defer func() { _ = response.Body.Close() }()
	answer, err := io.ReadAll(response.Body)
	gone := method == http.MethodDelete && response.StatusCode == http.StatusNotFound
	if err == nil && response.StatusCode >= 300 && !gone {
		err = fmt.Errorf("%s %s: %s: %s", method, target, response.Status, answer)
	}
	return answer, err
}
