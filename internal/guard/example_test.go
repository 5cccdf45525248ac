package guard

import (
	"os"
	"regexp"
	"strings"
	"testing"
)

// docs/service.md says so.
func TestTheServiceExampleHasUnder25Lines(t *testing.T) {
	source, err := os.ReadFile("../../examples/service/main.go")
	if err != nil {
		t.Fatal(err)
	}
	plumbing, _, found := strings.Cut(string(source), "type payment struct")
	plumbing = regexp.MustCompile(`(?s)import \(.*?\)`).ReplaceAllString(plumbing, "")
	lines := regexp.MustCompile(`(?m)^[ \t]*[^/\s]`).FindAllString(plumbing, -1)
	if !found || !strings.Contains(plumbing, "svc.Run") || len(lines) >= 25 {
		t.Errorf("it has %d lines outside imports, comments and the business logic", len(lines))
	}
	t.Log(len(lines), "lines")
}
