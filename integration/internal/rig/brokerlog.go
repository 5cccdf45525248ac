package rig

import (
	"strings"
	"testing"

	"github.com/ory/dockertest/v3/docker"
)

// printLogFiles is Erlang. A broker that logs only to its console has no files.
const printLogFiles = `[io:format("~ts", [Text]) || File <- rabbit:log_locations(), {ok, Text} <- [file:read_file(File)]], ok.`

// BrokerLog returns all that the broker has logged, which includes what other tests have caused.
// A call takes about a second, and the latest lines may not be there yet.
func (r *Rig) BrokerLog(t testing.TB) string {
	t.Helper()
	var log strings.Builder
	log.WriteString(r.Ctl(t, "eval", printLogFiles) + "\n")
	if c, ok := r.backend.(*container); ok {
		must(t, "read the container's log", c.pool.Client.Logs(docker.LogsOptions{
			Container: c.name, Stdout: true, Stderr: true, OutputStream: &log, ErrorStream: &log,
		}))
	}
	return log.String()
}
