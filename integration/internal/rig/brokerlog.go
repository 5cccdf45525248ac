package rig

import (
	"fmt"
	"strings"
	"testing"

	"github.com/ory/dockertest/v3/docker"
)

// printLogAfter is Erlang. A broker that logs only to its console has no files.
const printLogAfter = `[io:format("~ts", [Rest]) || File <- rabbit:log_locations(),
	{ok, Text} <- [file:read_file(File)], [_, Rest] <- [binary:split(Text, <<%q>>)]], ok.`

// BrokerLog returns what the broker has logged after the first mark, which must be ASCII. That
// includes what other tests have caused. A call takes about a second, and the latest lines may be missing.
func (r *Rig) BrokerLog(t testing.TB, mark string) string {
	t.Helper()
	if c, ok := r.backend.(*container); ok {
		var console strings.Builder
		must(t, "read the container's log", c.pool.Client.Logs(docker.LogsOptions{
			Container: c.name, Stdout: true, Stderr: true, OutputStream: &console, ErrorStream: &console,
		}))
		if _, rest, found := strings.Cut(console.String(), mark); found {
			return rest
		}
	}
	return r.Ctl(t, "eval", fmt.Sprintf(printLogAfter, mark))
}
