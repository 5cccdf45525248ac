package install_test

import (
	"crypto/rand"
	"encoding/json"
	"flag"
	"fmt"
	"html"
	"io"
	"net/http"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/ackq/ackq/integration/internal/rig"
)

var enabled = flag.Bool("install", false, "install ackq outside the checkout, and run it")

var (
	shellBlock = regexp.MustCompile("(?ms)^```sh\n(.*?)^```")
	goBlock    = regexp.MustCompile("(?ms)^```go\n(.*?)^```")
	assetLink  = regexp.MustCompile(`<(?:link|script)[^>]* (?:href|src)="([^"]+)"`)
)

// program is what a reader puts around the README's worker.
const program = `package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/signal"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/consumer"
	"github.com/ackq/ackq/envelope"
)

var errDeclined = errors.New("card declined")

func charge(_ context.Context, card []byte) error {
	fmt.Println(string(card))
	if string(card) == "stolen card" {
		return errDeclined
	}
	return nil
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	if err := run(ctx); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
%s}
`

func TestTheREADMERunsOutsideTheCheckout(t *testing.T) {
	if !*enabled {
		t.Skip("it builds everything afresh; run .ci/install")
	}
	checkout, err := filepath.Abs("../..")
	must(t, err)
	readme, err := os.ReadFile(filepath.Join(checkout, "README.md"))
	must(t, err)
	repo := snapshot(t, checkout)

	for name, source := range map[string]func(*testing.T, string) []string{"zip": fromZip, "git": fromGit} {
		t.Run(name, func(t *testing.T) {
			bin := t.TempDir()
			sh := shell{t: t, dir: t.TempDir(), env: append(cleanEnv(),
				"GOENV=off", "GOWORK=off", "GOTOOLCHAIN=local", "GOSUMDB=off", "GOPRIVATE=", "GONOPROXY=", "GIT_ALLOW_PROTOCOL=file",
				"GOBIN="+bin, "GOMODCACHE="+t.TempDir(),
				"GOCACHE="+strings.TrimSpace(shell{t: t}.run("go", "env", "GOCACHE")),
				"GOFLAGS=-modcacherw -trimpath", // so that the module cache can be deleted, and the build cache serves each run
			)}
			sh.env = append(sh.env, source(t, repo)...)
			queue := "t-install-" + rand.Text()
			install(sh, string(readme), queue)

			ackq := filepath.Join(bin, "ackq")
			t.Log(sh.run(ackq, "--version"))
			sh.env = append(sh.env, "ACKQ_URL="+brokerURL(sh, ackq))
			runWorker(sh, ackq, queue)
			browseConsole(sh, ackq, queue)
		})
	}
}

// install runs the README's first commands, and builds its first Go block with another URL and queue.
func install(sh shell, readme, queue string) {
	commands, code := shellBlock.FindStringSubmatch(readme), goBlock.FindStringSubmatch(readme)
	if commands == nil || code == nil {
		sh.t.Fatal("the README lacks a block of sh or of Go")
	}
	sh.run("go", "mod", "init", "example.com/payments")
	for line := range strings.Lines(commands[1]) {
		line, _, _ = strings.Cut(line, "#")
		if words := strings.Fields(line); len(words) > 1 && words[0] == "go" && (words[1] == "get" || words[1] == "install") {
			sh.run("go", words[1:]...)
		}
	}
	worker := code[1]
	for was, is := range map[string]string{`"amqp://localhost"`: `os.Getenv("ACKQ_URL")`, `"payments"`: strconv.Quote(queue)} {
		if !strings.Contains(worker, was) {
			sh.t.Fatalf("the README's worker no longer has %s", was)
		}
		worker = strings.ReplaceAll(worker, was, is)
	}
	must(sh.t, os.WriteFile(filepath.Join(sh.dir, "main.go"), fmt.Appendf(nil, program, worker), 0o600))
	sh.run("go", "mod", "tidy")
	sh.run("go", "build", "-o", "worker", ".")
}

// brokerURL returns ACKQ_TEST_URL, or else starts the installed command's own broker.
func brokerURL(sh shell, ackq string) string {
	if given := os.Getenv("ACKQ_TEST_URL"); given != "" && !strings.HasPrefix(given, "embedded") {
		return given
	}
	next, _ := sh.start(ackq, "dev", "--listen", "127.0.0.1:0", "--console", "127.0.0.1:0", "--json")
	var dev struct{ URL string }
	must(sh.t, json.Unmarshal([]byte(next()), &dev))
	return dev.URL
}

func runWorker(sh shell, ackq, queue string) {
	sh.t.Cleanup(func() { sh.run(ackq, "retire", queue, "--force", "--yes") })
	next, stop := sh.start(filepath.Join(sh.dir, "worker"))
	rig.Eventually(sh.t, "the worker has declared its queue", func() bool {
		status, _ := sh.command(ackq, []string{"status", queue})
		return status.Run() == nil
	})
	publisher := sh
	publisher.stdin = "good card\nstolen card\n"
	publisher.run(ackq, "publish", queue)
	if got := next() + ", " + next(); got != "good card, stolen card" && got != "stolen card, good card" {
		sh.t.Fatalf("the worker got %s", got)
	}
	stop()

	// With the worker gone, a message that it had not acked would be ready again.
	type counts struct {
		Ready, Consumers, Retrying int
		DeadLetters                int `json:"dead_letters"`
	}
	rig.Eventually(sh.t, "one message is acked and one is dead-lettered", func() bool {
		var got counts
		must(sh.t, json.Unmarshal([]byte(sh.run(ackq, "status", queue, "--json")), &got))
		return got == counts{DeadLetters: 1}
	})
	if letter := sh.run(ackq, "dlq", "show", queue); !strings.Contains(letter, "stolen card") || !strings.Contains(letter, "card declined") {
		sh.t.Errorf("the dead letter is\n%s", letter)
	}
}

func browseConsole(sh shell, ackq, queue string) {
	t := sh.t
	next, _ := sh.start(ackq, "console", queue, "--listen", "127.0.0.1:0")
	home, err := url.Parse(next())
	must(t, err)
	get := func(link string) (body, contentType string) {
		target, err := home.Parse(html.UnescapeString(link))
		must(t, err)
		rig.Eventually(t, "the console has connected to the broker", func() bool {
			response, err := (&http.Client{Timeout: rig.Timeout}).Get(target.String())
			must(t, err)
			defer func() { _ = response.Body.Close() }()
			if response.StatusCode == http.StatusServiceUnavailable {
				return false
			}
			text, err := io.ReadAll(response.Body)
			if err != nil || response.StatusCode != http.StatusOK || len(text) == 0 {
				t.Fatalf("GET %s: %s, %v\n%s", target, response.Status, err, text)
			}
			body, contentType = string(text), response.Header.Get("Content-Type")
			return true
		})
		return body, contentType
	}
	// follow waits for a page to link to a route for the queue, and returns that link.
	follow := func(from, route string) (link string) {
		pattern := regexp.MustCompile(`href="((?:\./)?` + route + `\?[^"]*` + queue + `[^"]*)"`)
		rig.Eventually(t, "the console links to the page "+route, func() bool {
			page, _ := get(from)
			if m := pattern.FindStringSubmatch(page); m != nil {
				link = m[1]
			}
			return link != ""
		})
		return link
	}

	page, _ := get("")
	served := map[string]string{}
	for _, m := range assetLink.FindAllStringSubmatch(page, -1) {
		if file, _, _ := strings.Cut(m[1], "?"); !strings.HasPrefix(file, "data:") {
			_, served[path.Ext(file)] = get(m[1])
		}
	}
	if !strings.HasPrefix(served[".css"], "text/css") || !strings.Contains(served[".js"], "javascript") {
		t.Errorf("the assets were served as %v", served)
	}
	letters := follow(follow("", "queue"), "letters")
	rig.Eventually(t, "the console shows the dead letter's cause", func() bool {
		page, _ := get(letters)
		return strings.Contains(page, "card declined")
	})
}
