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

// liftLogLimits is Erlang. It returns the old limits of each log handler.
const liftLogLimits = `None = #{burst_limit_enable => false, drop_mode_qlen => 1000000, flush_qlen => 1000000},
	[begin ok = logger:update_handler_config(Id, config, None), {Id, maps:with(maps:keys(None), Old)} end
		|| #{id := Id, config := #{burst_limit_enable := _} = Old} <- logger:get_handler_config()].`

const setLogLimits = `[ok = logger:update_handler_config(Id, config, Limits) || {Id, Limits} <- %s].`

// KeepWholeLog makes the broker log every line until the test ends. By default it silently drops
// those past 500 a second, and parallel tests cause more. Only one test may use it at a time.
// It does nothing on a broker that BrokerLog cannot read.
func (r *Rig) KeepWholeLog(t testing.TB) {
	t.Helper()
	if _, ok := r.backend.(controller); !ok {
		return
	}
	old := r.Ctl(t, "eval", liftLogLimits)
	t.Cleanup(func() { r.Ctl(t, "eval", fmt.Sprintf(setLogLimits, old)) })
}

// BrokerLog returns what the broker has logged after the first mark, which must be ASCII. That
// includes what other tests have caused. Call KeepWholeLog before the mark is written.
// A call takes about a second, and the latest lines may be missing.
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
