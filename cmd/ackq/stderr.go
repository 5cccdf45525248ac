package main

import (
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/ackq/ackq/internal/ops/display"
)

const progressEvery = 2 * time.Second

// A stderrWriter writes to standard error. It escapes control characters and hides passwords.
// It is safe for concurrent use. It never fails, because there is nowhere to report a failure.
type stderrWriter struct {
	mu     sync.Mutex
	w      io.Writer
	redact *strings.Replacer
}

// passwordSetting finds a password in the query of a database's URL, or among its settings.
var passwordSetting = regexp.MustCompile(`(?i)password\s*=\s*('(\\.|[^'])*'|[^&\s]+)`)

// newStderrWriter hides the password of each text that looks like a URL. It does not
// parse them, since those that get quoted in errors are the malformed ones.
func newStderrWriter(w io.Writer, texts []string) *stderrWriter {
	var pairs []string
	for _, text := range texts {
		for _, secret := range passwordSetting.FindAllString(text, -1) {
			quoted := strconv.Quote(secret)
			pairs = append(pairs, secret, "password=xxxxx", quoted[1:len(quoted)-1], "password=xxxxx")
		}
		if _, rest, ok := strings.Cut(text, "://"); ok && !mysqlNetwork.MatchString(text) { // a DSN's password is not encoded, so it may have the ://
			text = rest
		}
		if from, to := strings.Index(text, ":"), strings.LastIndex(text, "@"); from >= 0 && to > from {
			secret := text[from : to+1]
			quoted := strconv.Quote(secret)
			pairs = append(pairs, secret, ":xxxxx@", quoted[1:len(quoted)-1], ":xxxxx@")
		}
	}
	return &stderrWriter{w: w, redact: strings.NewReplacer(pairs...)}
}

func (n *stderrWriter) Write(p []byte) (int, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	_, _ = io.WriteString(n.w, display.Text(n.redact.Replace(string(p))))
	return len(p), nil
}

// printf writes one line, whatever its arguments hold.
func (n *stderrWriter) printf(format string, args ...any) {
	_, _ = io.WriteString(n, display.Line(n.redact.Replace(fmt.Sprintf(format, args...)))+"\n")
}

// progress prints what describe returns, at intervals, until stop is called.
func (n *stderrWriter) progress(describe func() string) (stop func()) {
	quit := make(chan struct{})
	var printing sync.WaitGroup
	printing.Go(func() {
		tick := time.NewTicker(progressEvery)
		defer tick.Stop()
		for last := ""; ; {
			select {
			case <-quit:
				return
			case <-tick.C:
			}
			if text := describe(); text != last { // do not write over a pager or a prompt if nothing has changed
				n.printf("%s", text)
				last = text
			}
		}
	})
	return func() { close(quit); printing.Wait() }
}
