package check_test

import (
	"encoding/json"
	"maps"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/ackq/ackq/check"
)

type def = map[string]any

// An api plays the management API for the vhost "/", whose user guest may do anything.
// The scenarios in integration check the same against RabbitMQ.
type api struct {
	answers map[string]any // by path below /api/; an int is a status
}

func newAPI(version string) *api {
	return &api{answers: map[string]any{
		"overview":              def{"rabbitmq_version": version},
		"whoami":                def{"name": "guest", "tags": []string{"administrator"}},
		"permissions/%2F/guest": def{"configure": ".*", "write": ".*", "read": ".*"},
	}}
}

// add appends to a list, in place of an entry of the same name.
func (a *api) add(path string, entry def) *api {
	list, _ := a.answers[path].([]def)
	a.answers[path] = append(slices.DeleteFunc(list, func(old def) bool { return entry["name"] != nil && old["name"] == entry["name"] }), entry)
	return a
}

func (a *api) set(path string, answer any) *api {
	a.answers[path] = answer
	return a
}

func (a *api) addPolicy(path, name, pattern, applyTo string, priority int, definition def) *api {
	return a.add(path+"/%2F", def{"name": name, "pattern": pattern, "apply-to": applyTo, "priority": priority, "definition": definition})
}

func (a *api) policy(name, pattern string, priority int, definition def) *api {
	return a.addPolicy("policies", name, pattern, "all", priority, definition)
}

func (a *api) operator(name, pattern string, definition def) *api {
	return a.addPolicy("operator-policies", name, pattern, "queues", 0, definition)
}

func (a *api) queue(name, kind string, args def) *api {
	return a.add("queues/%2F", def{"name": name, "type": kind, "durable": true, "arguments": args})
}

// released adds q.dlq as the first release declared it.
func (a *api) released() *api {
	return a.queue("q.dlq", "quorum", def{"x-delivery-limit": 2147483647})
}

func (a *api) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	path, ok := strings.CutPrefix(r.URL.EscapedPath(), "/api/")
	answer := a.answers[path]
	if status, refused := answer.(int); refused || !ok {
		w.WriteHeader(map[bool]int{true: status, false: http.StatusNotFound}[refused])
		return
	} else if answer == nil {
		answer = []def{}
	}
	_ = json.NewEncoder(w).Encode(answer)
}

func (a *api) serve() *httptest.Server { return httptest.NewServer(a) }

// run checks the queue "q", unless cfg names something.
func (a *api) run(t *testing.T, cfg check.Config) (check.Report, error) {
	t.Helper()
	server := a.serve()
	defer server.Close()
	cfg.ManagementURL, cfg.URL = server.URL, "amqp://localhost/"
	if len(cfg.Queues)+len(cfg.Streams) == 0 {
		cfg.Queues = []check.Queue{{Name: "q"}}
	}
	report, err := check.Run(t.Context(), cfg)
	if err != nil && len(report.Findings) == 0 {
		t.Fatal(err)
	}
	return report, err
}

// brief returns "level queue key" for each finding, sorted and joined by commas.
func brief(report check.Report) string {
	lines := map[string]bool{}
	for _, f := range report.Findings {
		lines[strings.Join(strings.Fields(string(f.Level)+" "+f.Queue+" "+f.Key), " ")] = true
	}
	return strings.Join(slices.Sorted(maps.Keys(lines)), ", ")
}

// shellWords returns the arguments that a shell would give rabbitmqctl.
func shellWords(t *testing.T, command string) []string {
	t.Helper()
	if _, err := exec.LookPath("bash"); err != nil {
		t.Skip(err)
	}
	out, err := exec.Command("bash", "-c", `rabbitmqctl() { printf '%s\0' "$@"; }; `+command).Output()
	if err != nil {
		t.Fatalf("%s: %v", command, err)
	}
	return strings.Split(strings.TrimSuffix(string(out), "\x00"), "\x00")
}

// obey does what a command of a finding would.
func (a *api) obey(t *testing.T, command string) {
	t.Helper()
	words := shellWords(t, command)
	last := words[len(words)-3:]
	var definition def
	d := json.NewDecoder(strings.NewReader(last[2]))
	d.UseNumber()
	_ = d.Decode(&definition)
	switch words[0] {
	case "set_policy", "set_operator_policy":
		priority, _ := strconv.Atoi(words[6])
		path := map[string]string{"set_policy": "policies", "set_operator_policy": "operator-policies"}[words[0]]
		a.addPolicy(path, last[0], last[1], words[4], priority, definition)
	case "set_permissions":
		a.set("permissions/%2F/guest", def{"configure": last[0], "write": last[1], "read": last[2]})
	case "set_topic_permissions":
		a.set("topic-permissions/%2F/guest", []def{{"exchange": last[0], "write": last[1], "read": last[2]}})
	case "set_vhost_limits":
		a.set("vhost-limits/%2F", []def{{"value": definition}})
	case "set_user_limits":
		a.set("user-limits/guest", []def{{"value": definition}})
	default:
		t.Fatalf("unknown command %q", words)
	}
}

// commands returns those of a report, each once, in order.
func commands(report check.Report) (all []string) {
	for _, f := range report.Findings {
		if f.Command != "" && !slices.Contains(all, f.Command) {
			all = append(all, f.Command)
		}
	}
	return all
}
