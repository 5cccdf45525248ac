package console

import (
	"bytes"
	"errors"
	"html"
	"io"
	"log/slog"
	"mime/multipart"
	"net/http"
	"net/http/httptest"
	"net/url"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/ackq/ackq/ackqtest"
	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/consumer"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/publisher"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// A scene is an embedded broker with the queue "q", and a Console for it.
type scene struct {
	*testing.T
	broker  *ackqtest.Broker
	conn    *broker.Conn
	console *Console

	mu  sync.Mutex
	log bytes.Buffer
}

func allowAll(*http.Request) (string, bool) { return "alice", true }

func newScene(t *testing.T, cfg Config) *scene {
	t.Parallel()
	s := &scene{T: t, broker: ackqtest.NewBroker()}
	t.Cleanup(s.broker.Close)
	var err error
	s.conn, err = broker.Dialer{Logger: slog.New(slog.DiscardHandler)}.Dial(t.Context(), s.broker.URL)
	s.must(err)
	t.Cleanup(func() { _ = s.conn.Close() })
	s.must(s.conn.DeclareQueue(t.Context(), "q", broker.QueueOptions{}))
	s.restart(cfg)
	return s
}

func (s *scene) restart(cfg Config) {
	if s.console != nil {
		s.console.Close()
	}
	cfg.Queues, cfg.Logger = append(cfg.Queues, "q"), slog.New(slog.NewTextHandler(s, nil))
	var err error
	s.console, err = New(s.conn, cfg)
	s.must(err)
	s.Cleanup(s.console.Close)
}

func (s *scene) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.log.Write(p)
}

func (s *scene) logged() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.log.String()
}

func (s *scene) must(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

func (s *scene) fail(messages ...envelope.Message) {
	s.Helper()
	pub, err := publisher.New(s.Context(), s.conn, publisher.Config{})
	s.must(err)
	c, err := consumer.New(s.Context(), s.conn, consumer.Config{Queue: "q"})
	s.must(err)
	for _, m := range messages {
		s.must(pub.Publish(s.Context(), "q", m))
		e, err := c.Next(s.Context())
		s.must(err)
		s.must(errors.Join(e.DeadLetter(errors.New("declined")), e.Commit(s.Context())))
	}
	s.must(errors.Join(pub.Close(s.Context()), c.Close(s.Context())))
}

func (s *scene) messages(queue string) []ackqtest.Message {
	s.Helper()
	all, err := s.broker.Messages(queue)
	s.must(err)
	return all
}

func (s *scene) until(what string, cond func() bool) {
	s.Helper()
	for deadline := time.Now().Add(time.Minute); !cond(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			s.Fatal("timed out waiting until", what)
		}
	}
}

// An answer is a response, after any redirects.
type answer struct {
	s *scene
	*httptest.ResponseRecorder
}

func (s *scene) do(r *http.Request) answer {
	w := httptest.NewRecorder()
	s.console.ServeHTTP(w, r)
	if w.Code == http.StatusSeeOther {
		return s.get(w.Header().Get("Location"))
	}
	return answer{s, w}
}

func newRequest(method, target string, body io.Reader) *http.Request {
	return httptest.NewRequest(method, "/any/prefix/"+strings.TrimPrefix(target, "./"), body)
}

// get waits until the letters are read, or the job has ended.
func (s *scene) get(target string) (a answer) {
	s.until(target+" has loaded", func() bool {
		a = s.do(newRequest(http.MethodGet, target, nil))
		return !strings.Contains(a.Body.String(), "data-fast")
	})
	return a
}

func (s *scene) post(target string) answer { return s.do(newRequest(http.MethodPost, target, nil)) }

// postEdit takes names and values. The value of "file" is sent as a file.
func (s *scene) postEdit(target string, pairs ...string) answer {
	var body bytes.Buffer
	form := multipart.NewWriter(&body)
	for i := 0; i < len(pairs); i += 2 {
		create := form.CreateFormField
		if pairs[i] == "file" {
			create = func(name string) (io.Writer, error) { return form.CreateFormFile(name, "body") }
		}
		w, err := create(pairs[i])
		s.must(err)
		_, _ = io.WriteString(w, pairs[i+1])
	}
	s.must(form.Close())
	r := newRequest(http.MethodPost, target, &body)
	r.Header.Set("Content-Type", form.FormDataContentType())
	return s.do(r)
}

func (a answer) is(status int, want ...string) answer {
	a.s.Helper()
	text := html.UnescapeString(a.Body.String())
	if a.Code != status {
		a.s.Fatalf("status %d, want %d:\n%s", a.Code, status, text)
	}
	for _, w := range want {
		if !strings.Contains(text, w) {
			a.s.Fatalf("no %q in:\n%s", w, text)
		}
	}
	return a
}

// query returns the query of the first link to route.
func (a answer) query(route string) url.Values {
	a.s.Helper()
	m := regexp.MustCompile(`href="\./` + route + `\?([^"]*)`).FindStringSubmatch(a.Body.String())
	if m == nil {
		a.s.Fatalf("no link to %s in:\n%s", route, a.Body)
	}
	query, _, _ := strings.Cut(html.UnescapeString(m[1]), "#")
	values, err := url.ParseQuery(query)
	a.s.must(err)
	return values
}
