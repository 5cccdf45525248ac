package guard

import (
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"testing"
)

const module = "github.com/ackq/ackq/"

// layers are from the top down. A package may import only from those below its
// own. docs/architecture.md has the same rows.
var layers = [][]string{
	{"cmd", "examples", "integration"},
	{"ackqtest", "telemetry/exporter", "console"},
	{"internal/ops/queues", "internal/ops/letters", "internal/ops/outbox"},
	{"service", "transact/pgxstore", "internal/ops/display", "internal/ops/silence"},
	{"transact", "transact/cron", "check", "telemetry", "cloudevent", "offset/brokerstore", "offset/offsettest", "stream/native"},
	{"transact/internal/driver"},
	{"rpc", "environ"},
	{"consumer", "stream"},
	{"retry", "dlx"},
	{"publisher"},
	{"broker"},
	{"internal/remote", "internal/sendnow", "internal/httpapi"},
	{"internal/engine", "internal/copier", "internal/group"},
	{"internal/loss", "internal/header", "internal/record", "internal/policy", "internal/handle", "internal/partition"},
	{"internal/delay", "internal/transport"},
	{"internal/topology", "internal/pipe"},
	{"internal/link"},
	{"observe"},
	{"envelope", "acking", "prefetch", "pool", "offset", "health"},
	{"internal/server", "internal/proxy", "internal/chunks", "internal/amqp10"},
	{"internal/streamproto"},
	{
		"internal/ledger", "internal/window", "internal/ratelimit", "internal/share", "internal/field", "internal/hook", "internal/exactjson",
		"internal/permanent", "internal/urls", "internal/quiet", "internal/chans", "internal/wire", "internal/bubble", "internal/guard",
	},
}

// core is the first layer whose imports from outside are limited to coreImports.
const core = 6

var coreImports = []string{"github.com/rabbitmq/amqp091-go", "github.com/cenkalti/backoff/v4", "github.com/google/uuid", "golang.org/x/"}

// fileLock is allowed only in package offset and the packages that link it.
const fileLock = "github.com/gofrs/flock"

// layerOf returns -1 for a package that is in none.
func layerOf(pkg string) int {
	return slices.IndexFunc(layers, func(names []string) bool {
		return slices.Contains(names, pkg) || slices.Contains(names, strings.Split(pkg, "/")[0]) && slices.Contains(layers[0], strings.Split(pkg, "/")[0])
	})
}

// faults returns what is wrong with a package, given all that it links and what it imports itself.
func faults(pkg string, deps, imports []string) (found []string) {
	fault := func(format string, args ...any) { found = append(found, pkg+" "+fmt.Sprintf(format, args...)) }
	layer := layerOf(pkg)
	if layer < 0 {
		fault("is in no layer; add it to this test and to docs/architecture.md")
	}
	for _, dep := range deps {
		own, ours := strings.CutPrefix(dep, module)
		standard := !strings.Contains(strings.Split(dep, "/")[0], ".")
		allowed := slices.ContainsFunc(coreImports, func(prefix string) bool { return strings.HasPrefix(dep, prefix) })
		allowed = allowed || dep == fileLock && (pkg == "offset" || slices.Contains(deps, module+"offset"))
		switch {
		case dep == fileLock && slices.Contains([]string{"consumer", "publisher", "broker"}, pkg):
			fault("links %s, which only the file store needs", dep)
		case ours && pkg == "internal/server" && own != "internal/wire":
			fault("links %s, but the embedded broker shares no code with the client", own)
		case ours && layer > 0 && layerOf(own) <= layer:
			fault("links %s, which is not below it", own)
		case layer >= core && pkg != "internal/bubble" && (own == "internal/server" || own == "internal/proxy" || dep == "database/sql" || dep == "testing"):
			fault("is core, and links %s", own)
		case !ours && !standard && !allowed && (layer >= core || pkg == "transact" || pkg == "service"):
			fault("links %s, which is not one of the core's dependencies", dep)
		}
	}
	isInternal := func(imp string) bool {
		return strings.HasPrefix(imp, module+"internal/") && !strings.HasPrefix(imp, module+"internal/ops/")
	}
	if slices.Contains([]string{"cmd/ackq", "console", "service"}, pkg) && slices.ContainsFunc(imports, isInternal) {
		fault("imports an internal package, but is built on the public API and internal/ops")
	}
	return found
}

func TestLayers(t *testing.T) {
	out, err := exec.Command("go", "list", "-f", `{{.ImportPath}}|{{join .Deps " "}}|{{join .Imports " "}}`, module+"...").Output()
	if err != nil || !strings.Contains(string(out), module+"consumer|") {
		t.Fatalf("go list: %v\n%s", err, out)
	}
	for line := range strings.Lines(string(out)) {
		fields := strings.Split(line, "|")
		for _, fault := range faults(strings.TrimPrefix(fields[0], module), strings.Fields(fields[1]), strings.Fields(fields[2])) {
			t.Error(fault)
		}
	}
}

func TestLayersCanFail(t *testing.T) {
	for pkg, dep := range map[string]string{
		"broker": module + "publisher", "consumer": module + "stream", "offset": module + "offset/brokerstore", "internal/server": module + "internal/field",
		"stream": "go.opentelemetry.io/otel", "dlx": "database/sql", "transact": "github.com/jackc/pgx/v5", "cmd/ackq": module + "internal/link", "novel": "fmt",
		"internal/engine": module + "retry", "internal/link": module + "internal/topology", "internal/novel": "fmt",
		"service": module + "internal/engine", "publisher": fileLock, "retry": fileLock,
	} {
		if len(faults(pkg, []string{dep}, []string{dep})) != 1 {
			t.Errorf("%s may import %s", pkg, dep)
		}
	}
}
