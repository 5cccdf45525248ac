package main

import (
	"cmp"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"syscall"
	"testing"
)

// management serves an empty vhost but for these answers. An empty one is a refusal.
func (s *scene) management(answers map[string]string) string {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		first, _, _ := strings.Cut(strings.TrimPrefix(r.URL.Path, "/api/"), "/")
		usual := map[string]string{"overview": `{"rabbitmq_version":"4.2.5"}`, "permissions": `{"configure":".*","write":".*","read":".*"}`}
		if answer, ok := answers[first]; ok && answer == "" || answers["token"] != "" && r.Header.Get("Authorization") != "Bearer "+answers["token"] {
			w.WriteHeader(http.StatusUnauthorized)
		} else {
			_, _ = io.WriteString(w, cmp.Or(answer, usual[first], "[]"))
		}
	}))
	s.Cleanup(server.Close)
	return "--management-url=" + server.URL
}

func policyOn(pattern, definition string) map[string]string {
	return map[string]string{"policies": `[{"name":"p\u001b[2J\u202e","pattern":"` + pattern + `","apply-to":"all","definition":` + definition + `}]`}
}

func TestCheckExitCodes(t *testing.T) {
	s := newScene(t)
	s.ackq("check", "q", s.management(nil)).exits(exitOK).says("0 dangers and 0 warnings")
	s.ackq("check", "q", s.management(policyOn("q.dlq$", `{"max-length":5}`))).exits(exitOK).prints(`warning: "q.dlq"`).says("0 dangers and 1 warning")

	danger := s.management(policyOn(".*", `{"expires":3600000}`))
	c := s.ackq("check", "q", "r", danger).exits(exitDanger).prints(`danger: "r.dlq"`, "rabbitmqctl set_policy")
	if c.says("10 dangers and 1 warning"); strings.Count(c.stdout.String(), " ackq '") != 1 {
		t.Errorf("the protective policy is not there once:\n%s", c.stdout.String())
	}
	s.ackq("check", "q", danger, "--json").exits(exitDanger).prints(`{"level":"danger","queue":"q.dlq","policy":"p\u001b[2J\u202e","operator":false,"key":"expires","problem":"`)
	s.start(failing(syscall.EPIPE), "check", "q", danger).exits(exitDanger)
	s.ackq("check", "--stream", "s@g", "--partitions=2", s.management(policyOn("s-1", `{"max-length-bytes":5}`))).exits(exitDanger).prints(`"s-1"`)
	s.ackq("check", "q", "--queue-type=classic", s.management(policyOn("^q$", `{"max-length":5}`))).exits(exitDanger)

	blind := s.management(map[string]string{"permissions": ""})
	s.ackq("check", "q", blind).exits(exitUnchecked).prints("administrator tag; or pass --skip-permissions")
	s.ackq("check", "q", blind, "--skip-permissions").exits(exitOK).says("permissions were left out")

	guarded := s.management(map[string]string{"token": "SECRET"})
	s.ackq("check", "q", guarded).exits(exitUnavailable).says("refuses the login")
	env := []string{"ACKQ_MANAGEMENT_TOKEN=SECRET", "ACKQ_MANAGEMENT_URL=" + strings.TrimPrefix(guarded, "--management-url=")}
	s.start(process{env: env}, "check", "q").exits(exitOK)

	s.ackq("check", "q").exits(exitUsage).says("ACKQ_MANAGEMENT_URL")
	s.ackq("check", blind).exits(exitUsage)
	s.ackq("check", "q", blind, "--queue-type=x").exits(exitUsage).says("--queue-type")
	s.ackq("check", "q", "--management-url=ftp://u:SECRET@h").exits(exitUsage).says("--management-url must start with")
	s.ackq("check", "http://u:SECRET@h", "q").exits(exitUsage).says("--management-url")
}

func TestWorkHidesTheManagementLogin(t *testing.T) {
	env := baseEnv([]string{"ACKQ_MANAGEMENT_URL=http://u:SECRET@h", "ACKQ_MANAGEMENT_TOKEN=SECRET"}, defaultURL)
	if strings.Contains(strings.Join(env, " "), "SECRET") {
		t.Fatal(env)
	}
}
