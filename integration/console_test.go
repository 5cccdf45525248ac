//go:build unix

package integration_test

import (
	"bufio"
	"bytes"
	"html"
	"io"
	"mime/multipart"
	"net/http"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/ackq/ackq/integration/internal/rig"
)

// The pages themselves are tested in a browser: see ./browser.

// A consoleProcess is a running "ackq console".
type consoleProcess struct {
	t    testing.TB
	cmd  *exec.Cmd
	url  string
	http *http.Client
}

func startConsole(t testing.TB, program, brokerURL, queue string) *consoleProcess {
	t.Helper()
	c := &consoleProcess{t: t, cmd: exec.Command(program, "console", queue, "--listen=127.0.0.1:0")}
	c.cmd.Env, c.http = []string{"ACKQ_URL=" + brokerURL}, &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	out, err := c.cmd.StdoutPipe()
	if err == nil {
		err = c.cmd.Start()
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(c.kill)
	line, _ := bufio.NewReader(out).ReadString('\n')
	c.url = strings.TrimSpace(line)
	c.await("activity", "Nothing has been changed")
	return c
}

func (c *consoleProcess) kill() {
	if c.cmd.Process.Kill() == nil {
		_ = c.cmd.Wait()
	}
}

func pageOf(response *http.Response, err error) string {
	if err != nil {
		return err.Error()
	}
	defer func() { _ = response.Body.Close() }()
	page, _ := io.ReadAll(response.Body)
	return html.UnescapeString(string(page))
}

func (c *consoleProcess) get(target string) string { return pageOf(c.http.Get(c.url + target)) } //nolint:bodyclose // pageOf does

func (c *consoleProcess) await(target, want string) (page string) {
	c.t.Helper()
	rig.Eventually(c.t, target+" shows "+want, func() bool { page = c.get(target); return strings.Contains(page, want) })
	return page
}

// post sends a form that has the field "body".
func (c *consoleProcess) post(target, body string) string {
	var content bytes.Buffer
	form := multipart.NewWriter(&content)
	_, _ = form.WriteField("body", body), form.Close()
	return pageOf(c.http.Post(c.url+target, form.FormDataContentType(), &content)) //nolint:bodyclose // pageOf does
}

// linkQueries returns the query of each link to route.
func linkQueries(page, route string) (queries []string) {
	for _, m := range regexp.MustCompile(`href="\./`+route+`(\?[^"#]*)`).FindAllStringSubmatch(page, -1) {
		queries = append(queries, m[1])
	}
	return queries
}

// A consoleStep is a moment in a change: when the console has sent a method that many times.
type consoleStep struct {
	name          string
	class, method uint16
	times         int
}

func TestAKilledOrCutOffConsoleLosesNoLetter(t *testing.T) {
	t.Parallel()
	program := build(t, "cmd/ackq")
	consume, publish, ack := func(n int) consoleStep { return consoleStep{"consume", 60, 20, n} },
		func(n int) consoleStep { return consoleStep{"publish", 60, 40, n} }, consoleStep{"ack", 60, 80, 1}
	for action, steps := range map[string][]consoleStep{
		"replay": {consume(1), consume(2), publish(1), publish(6), ack, publish(12)},
		"edit":   {consume(1), consume(2), publish(1), publish(2), ack},
	} {
		for _, fault := range []string{"kill", "cut"} {
			t.Run(action+"/"+fault, func(t *testing.T) {
				for _, step := range steps {
					t.Run(step.name+strconv.Itoa(step.times), func(t *testing.T) {
						(&cli{newBed(t, "quorum"), program}).interruptConsole(action, fault, step)
					})
				}
			})
		}
	}
}

func (c *cli) interruptConsole(action, fault string, step consoleStep) {
	const total, edited = 12, "5"
	c.park(total)
	link, through := mq.Proxy(c.t)
	console := startConsole(c.t, c.program, through, c.queue)
	list := console.await("letters?queue="+c.queue, "Read again")
	target := "replay" + linkQueries(list, "export")[0] + "&count=12&rate=200"
	if action == "edit" {
		target = "edit" + linkQueries(list, "letter")[5]
	}

	link.SetDelay(3 * time.Millisecond) // so that the fault comes before the broker's answer
	times, answered := link.Sent(step.class, step.method)+step.times, make(chan struct{})
	go func() { defer close(answered); console.post(target, "repaired") }()
	for deadline := time.Now().Add(rig.Timeout); link.Sent(step.class, step.method) < times; time.Sleep(200 * time.Microsecond) {
		if time.Now().After(deadline) {
			c.t.Fatal("the console did not get that far")
		}
	}
	if fault == "cut" {
		link.Cut()
		link.SetDelay(0)
		rig.Eventually(c.t, "the change has ended", func() bool {
			page := console.get("activity")
			return strings.Contains(page, ">done<") || strings.Contains(page, ">failed<")
		})
	}
	console.kill()
	<-answered

	// The broker gives back what the console held.
	var where map[string]map[string]bool
	rig.Eventually(c.t, "every letter is somewhere", func() bool {
		where = map[string]map[string]bool{}
		for _, queue := range []string{c.queue, c.dlq, c.queue + ".originals.dlq"} {
			where[queue] = c.lettersIn(queue)
		}
		for n := range total {
			if id := strconv.Itoa(n); !where[c.dlq][id] && !where[c.queue][id] && !where[c.queue+".originals.dlq"][id] {
				return false
			}
		}
		return true
	})
	if action == "edit" && !where[c.dlq][edited] && !where[c.queue][edited+" repaired"] {
		c.t.Errorf("the letter has left, and its edit has not arrived: %v", where)
	}
}

// lettersIn returns the IDs in a queue, with " repaired" added where that is the body.
func (c *cli) lettersIn(queue string) map[string]bool {
	ids := map[string]bool{}
	if !mq.Exists(c.t, queue) {
		return ids
	}
	ch := mq.Channel(c.t)
	defer func() { _ = ch.Close() }()
	for {
		d, ok, err := ch.Get(queue, false)
		if c.must(err); !ok {
			return ids
		} else if string(d.Body) == "repaired" {
			d.MessageId += " repaired"
		}
		ids[d.MessageId] = true
	}
}
