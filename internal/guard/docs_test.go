package guard

import (
	"encoding/json"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

var (
	goBlock = regexp.MustCompile("(?ms)^```go\n(.*?)^```")
	link    = regexp.MustCompile(`\]\(([^)#]*)(#[^)]*)?\)`)
	heading = regexp.MustCompile(`(?m)^#+ (.*)$`)
)

func pages(t *testing.T) map[string]string {
	t.Helper()
	paths, _ := filepath.Glob("../../docs/*.md")
	all := map[string]string{}
	for _, path := range append(paths, "../../README.md") {
		text, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		all[filepath.Clean(path)] = strings.ReplaceAll(string(text), "\r\n", "\n")
	}
	return all
}

// prelude has what the documentation's fragments take for granted.
const prelude = `package snippets

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"database/sql"
	"errors"
	"log/slog"
	"net/http"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cenkalti/backoff/v4"
	"github.com/cloudevents/sdk-go/v2/event"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/time/rate"

	"github.com/ackq/ackq/ackqtest"
	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/check"
	"github.com/ackq/ackq/cloudevent"
	"github.com/ackq/ackq/console"
	"github.com/ackq/ackq/consumer"
	"github.com/ackq/ackq/dlx"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/environ"
	"github.com/ackq/ackq/health"
	"github.com/ackq/ackq/offset/brokerstore"
	"github.com/ackq/ackq/pool"
	"github.com/ackq/ackq/telemetry/exporter"
	"github.com/ackq/ackq/publisher"
	"github.com/ackq/ackq/retry"
	"github.com/ackq/ackq/rpc"
	"github.com/ackq/ackq/service"
	"github.com/ackq/ackq/stream"
	"github.com/ackq/ackq/stream/native"
	"github.com/ackq/ackq/telemetry"
	"github.com/ackq/ackq/transact"
	"github.com/ackq/ackq/transact/pgxstore"
)

var (
	ctx         context.Context
	conn        *broker.Conn
	db          *sql.DB
	t           *testing.T
	url         string
	payments    *consumer.Consumer
	orders      *stream.Reader
	fast        *native.Transport
	svc         *service.Service
	handle      envelope.Handler
	charge      func(context.Context, []byte) error
	errDeclined error
	_ = []any{event.New, cloudevent.Binary}
	body []byte
	roots *x509.CertPool
	cert tls.Certificate
	logging, metrics envelope.Middleware

	_ = []any{tls.Dial, errors.Is, slog.New, http.Handle, os.ReadFile, strings.Cut, synctest.Wait, time.Now, backoff.Retry, rate.Every, ackqtest.Run, dlx.New,
		check.Run, environ.Parse, health.Handler, brokerstore.Dial, publisher.New, retry.Permanent, telemetry.Hooks, transact.New}
)
`

// TestDocumentedCodeCompiles builds each Go block, as a program if it is one and
// otherwise as the body of a function.
func TestDocumentedCodeCompiles(t *testing.T) {
	dir, overlay, fragments := t.TempDir(), map[string]string{}, prelude
	var packages []string
	add := func(source string) {
		name := fmt.Sprint("snippet", len(packages))
		virtual, _ := filepath.Abs(filepath.Join(name, "code.go"))
		overlay[virtual], packages = filepath.Join(dir, name+".go"), append(packages, "./"+name)
		if err := os.WriteFile(overlay[virtual], []byte(source), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	for path, text := range pages(t) {
		blocks := goBlock.FindAllStringSubmatchIndex(text, -1)
		if len(blocks) == 0 && filepath.Base(path) == "README.md" {
			t.Fatal("the README has no Go code")
		}
		for _, at := range blocks {
			code := text[at[2]:at[3]]
			marked := fmt.Sprintf("//line %s:%d\n%s", filepath.Base(path), 1+strings.Count(text[:at[2]], "\n"), code)
			if strings.HasPrefix(code, "package ") {
				add(marked)
			} else {
				fragments += "\nfunc _() error {\n" + marked + uses(code) + "return nil\n}\n"
			}
		}
	}
	add(fragments)
	replace, _ := json.Marshal(map[string]any{"Replace": overlay})
	if err := os.WriteFile(filepath.Join(dir, "overlay.json"), replace, 0o600); err != nil {
		t.Fatal(err)
	}
	if out, err := exec.Command("go", slices.Concat([]string{"build", "-gcflags=-e", "-overlay", filepath.Join(dir, "overlay.json")}, packages)...).CombinedOutput(); err != nil {
		t.Errorf("%v\n%s", err, out)
	}
}

// uses returns statements that use the variables which a fragment leaves to its reader.
func uses(code string) (statements string) {
	file, err := parser.ParseFile(token.NewFileSet(), "", "package p\nfunc _() {\n"+code+"}", 0)
	if err != nil {
		return "" // the compiler says why
	}
	for _, statement := range file.Decls[0].(*ast.FuncDecl).Body.List {
		if assign, ok := statement.(*ast.AssignStmt); ok && assign.Tok == token.DEFINE {
			for _, name := range assign.Lhs {
				if name := name.(*ast.Ident).Name; name != "_" {
					statements += "_ = " + name + "\n"
				}
			}
		}
	}
	return statements
}

func TestTheScenariosNameTestsThatExist(t *testing.T) {
	files, _ := filepath.Glob("../../*/*_test.go")
	inner, _ := filepath.Glob("../*/*_test.go")
	var source strings.Builder
	for _, path := range append(files, inner...) {
		text, _ := os.ReadFile(path)
		source.Write(text)
	}
	names := regexp.MustCompile(`\bTest[A-Z]\w+`).FindAllString(pages(t)[filepath.Clean("../../docs/scenarios.md")], -1)
	if missing := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return strings.Contains(source.String(), "func "+name+"(") }); len(names) == 0 || len(missing) > 0 {
		t.Errorf("of %d, these are missing: %s", len(names), missing)
	}
}

func TestLinksLeadSomewhere(t *testing.T) {
	all, punctuation := pages(t), regexp.MustCompile(`[^\w -]`)
	for path, text := range all {
		for _, m := range link.FindAllStringSubmatch(goBlock.ReplaceAllString(text, ""), -1) {
			target := path
			if strings.Contains(m[1], "://") {
				continue
			} else if m[1] != "" {
				target = filepath.Join(filepath.Dir(path), m[1])
			}
			_, err := os.Stat(target)
			if err != nil || m[2] != "" && !slices.ContainsFunc(heading.FindAllStringSubmatch(all[target], -1), func(h []string) bool {
				return "#"+strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(h[1]), ""), " ", "-") == m[2]
			}) {
				t.Errorf("%s links to %s%s", path, m[1], m[2])
			}
		}
	}
}
