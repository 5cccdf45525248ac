package main

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/environ"
)

// A Go worker may share the command's environment, or run under "ackq work".
func TestEnvironAcceptsTheVariablesOfTheCommand(t *testing.T) {
	env := baseEnv(nil, "amqp://user:password@h1,h2/")
	env = append(env, messageEnv(&envelope.Envelope{Message: envelope.Message{Headers: map[string]any{"trace-id": 1, "": 2}}})...)
	if _, err := environ.Parse(env); err != nil {
		t.Error(err)
	}

	env = nil
	files, _ := filepath.Glob("*.go")
	variable := regexp.MustCompile(`\bACKQ_[A-Z0-9_]*[A-Z0-9]\b`)
	for _, path := range files {
		if source, err := os.ReadFile(path); err != nil {
			t.Fatal(err)
		} else if !strings.HasSuffix(path, "_test.go") {
			for _, name := range variable.FindAllString(string(source), -1) {
				env = append(env, name+"=")
			}
		}
	}
	if _, err := environ.Parse(env); err != nil || len(env) == 0 {
		t.Errorf("of %d names in the source: %v", len(env), err)
	}
}

func TestTLSErrorsNameTheFlags(t *testing.T) {
	s := newScene(t)
	for flags, want := range map[string]string{
		"--tls-ca=missing.pem": "ackq: --tls-ca: open missing.pem:", "--tls-ca=main.go": "ackq: --tls-ca: main.go holds no PEM certificate",
		"--tls-key=a": "ackq: --tls-cert and --tls-key go together; give both", "--tls-cert=a.pem --tls-key=b": "ackq: --tls-cert and --tls-key: open a.pem:",
		// What is no path may be the key itself, and is not shown.
		"--tls-cert=main.go --tls-key=c2VjcmV0": "ackq: --tls-cert and --tls-key: no such file or directory; give the path of a PEM file",
	} {
		s.ackq(strings.Fields("status q " + flags)...).exits(exitUsage).says(want)
	}
}
