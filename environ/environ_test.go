package environ_test

import (
	"reflect"
	"strings"
	"testing"
	"time"
	"unicode"

	"github.com/ackq/ackq/environ"
)

func parse(t *testing.T, env ...string) *environ.Settings {
	t.Helper()
	s, err := environ.Parse(env)
	if err != nil {
		t.Fatal(err)
	}
	return s
}

// says checks that err has each of want.
func says(t *testing.T, err error, want ...string) {
	t.Helper()
	for _, part := range want {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Errorf("got %v, want %q in it", err, part)
		}
	}
}

func TestValuesAsPeopleSaveThem(t *testing.T) {
	want := &environ.Settings{URLs: []string{"amqp://u:p@a/v", "amqp://u:p@b/v"}, Workers: 8, Drain: 90 * time.Second, Addr: "[::1]:8080"}
	for _, form := range []string{"%", "  % ", "%\r", "%\n", `"%"`, "'%'\r", `" % "`, "%\u00a0"} {
		as := func(value string) string { return strings.ReplaceAll(form, "%", value) }
		got := parse(t, "PATH=/bin", "ACKQ_WORKERS=1", "ACKQ_URL="+as("amqp://u:p@a,b/v"), "ACKQ_WORKERS="+as("08"),
			"ACKQ_DRAIN="+as("1m30S"), "ACKQ_LISTEN="+as("[::1]:8080"))
		if !reflect.DeepEqual(got, want) {
			t.Errorf("%q gives %+v", form, got)
		}
		got = parse(t, "ACKQ_URL="+as(""), "ACKQ_WORKERS=3", "ACKQ_WORKERS="+as(""), "ACKQ_TLS_CA="+as(""), "ACKQ_QUEUE_Q_MODE="+as(""))
		if !reflect.DeepEqual(got, new(environ.Settings)) {
			t.Errorf("%q with no value gives %+v", form, got)
		}
	}
}

func TestPaused(t *testing.T) {
	for value, want := range map[string]bool{"True": true, "yes": true, "ON": true, "1": true, "false": false, "No": false, "off": false, "0": false, "": false} {
		if s := parse(t, "ACKQ_QUEUE_Q_PAUSED="+value); s.Paused("q") != want || s.Paused("other") || s.Paused("") {
			t.Errorf("%q is not read as %v for q alone", value, want)
		}
	}
}

func TestInvalidValues(t *testing.T) {
	for entry, fix := range map[string]string{
		"ACKQ_WORKERS=0": "1 to 65535", "ACKQ_WORKERS=65536": "1 to 65535", "ACKQ_WORKERS=1,000": "digits only", "ACKQ_WORKERS=99999999999999999999": "1 to",
		"ACKQ_DRAIN=30": "no unit", "ACKQ_DRAIN=0": "zero", "ACKQ_DRAIN=-1s": "negative", "ACKQ_DRAIN=30 seconds": "30s",
		"ACKQ_LISTEN=8080": ":8080", "ACKQ_LISTEN=:70000": "65535", "ACKQ_LISTEN=http://localhost:8080": ":8080",
		"ACKQ_URL=localhost:5672": "amqp[s]://", "ACKQ_URL=http://h": "amqp[s]://", "ACKQ_URL=amqp://${HOST}": "placeholder",
		"ACKQ_URL=amqp://h/v  # staging": "comment", "ACKQ_TLS_SERVER_NAME=h:5671": "name alone", "ACKQ_QUEUE_Q_WORKERS=-1": "1 to 65535", "ACKQ_QUEUE_Q_MODE=fast": "manual or auto",
		"ACKQ_QUEUE_Q_PREFETCH=0": "10-500", "ACKQ_QUEUE_Q_PREFETCH=-5": "10-500", "ACKQ_QUEUE_Q_PREFETCH=1-65536": "65535", "ACKQ_QUEUE_Q_PREFETCH=9-3": "backwards",
		"ACKQ_QUEUE_Q_ATTEMPTS=0": "1 to 1000000", "ACKQ_QUEUE_Q_WEIGHT=1000001": "1 to 1000000", "ACKQ_QUEUE_Q_PAUSED=2": "true or false",
		"ACKQ_QUEUE_Q_HANDLER_TIMEOUT=1.5": "no unit",
	} {
		_, err := environ.Parse([]string{entry})
		name, _, _ := strings.Cut(entry, "=")
		says(t, err, name+":", fix)
	}
}

func TestMisspeltNames(t *testing.T) {
	for name, want := range map[string]string{
		"ACKQ_ULR": "mean ACKQ_URL?", "ACKQ_URLS": "mean ACKQ_URL?", "ackq_url": "mean ACKQ_URL?", "Ackq_Drain": "mean ACKQ_DRAIN?", "ACKQ_WORKER": "mean ACKQ_WORKERS?",
		"ACKQ_URL\t": `"ACKQ_URL\t" is not`, "\ufeffACKQ_URL": `"\ufeffACKQ_URL" is not`, "ACKQ-TLS-CA": "mean ACKQ_TLS_CA?", "ACKQ_STREAM_ULR": "mean ACKQ_STREAM_URL?",
		"ACKQ_QUEUE_Q_WORKRES": "mean ACKQ_QUEUE_Q_WORKERS?", "ACKQ_QUEUE_a.b_WORKERS": "mean ACKQ_QUEUE_A_B_WORKERS?", "ACKQ_QEUE_Q_MODE": "mean ACKQ_QUEUE_Q_MODE?",
		"ACKQ_Q_PAUSE": "mean ACKQ_QUEUE_Q_PAUSED?", "ACKQ_STREAM_S_WEIGHT": "mean ACKQ_QUEUE_S_WEIGHT?", "ACKQ_QUEUE_Q_TIMEOUT": "mean ACKQ_QUEUE_Q_HANDLER_TIMEOUT?",
		"ACKQ_PREFETCH": "mean ACKQ_QUEUE_<NAME>_PREFETCH?", "ACKQ_QUEUE_HANDLER_TIMEOUT": "mean ACKQ_QUEUE_<NAME>_HANDLER_TIMEOUT?",
		"ACKQ_QUEUE__WORKERS": "<NAME>_WORKERS?", "ACKQ_QUEUE_Q_BATCH": "HANDLER_TIMEOUT", "ACKQ_PORT": "ACKQ_LISTEN", "ACKQ_": "unset it",
	} {
		_, err := environ.Parse([]string{name + "=8080"})
		says(t, err, strings.Trim(name, "\t\ufeff"), want)
	}
}

func TestAllMistakesAreReported(t *testing.T) {
	_, err := environ.Parse([]string{"ACKQ_ULR=", "ACKQ_DRAIN=3", "ACKQ_QUEUE_Q_MODE=x", "ACKQ_TLS_CA=/missing/ca", "ACKQ_TLS_KEY=a"})
	says(t, err, "ACKQ_ULR", "ACKQ_DRAIN", "ACKQ_QUEUE_Q_MODE", "ACKQ_TLS_CA: open /missing/ca", "ACKQ_TLS_KEY go together")
}

func TestErrorsShowNoSecretAndNoEscape(t *testing.T) {
	env := [][]string{{"ACKQ_URL: amqp://u:secret@h?heartbeat=5"}, {"ACKQ_PASSWORD secret"}, {"ACKQ_\x1b[2J\u009b=1"}, {"ACKQ_URL=amqp://u:secret/x@h"}}
	for _, value := range []string{"amqp://u:secret@h:x/", "secret\x1b[2J", "-----BEGIN PRIVATE KEY-----\nsecret\n", "u:secret", "secret@h:80"} {
		for _, name := range strings.Fields("ULR URL WORKERS DRAIN LISTEN TLS_CA TLS_SERVER_NAME QUEUE_Q_WORKERS QUEUE_Q_PREFETCH QUEUE_Q_MODE " +
			"QUEUE_Q_ATTEMPTS QUEUE_Q_PAUSED QUEUE_Q_HANDLER_TIMEOUT QUEUE_Q_WEIGHT") {
			env = append(env, []string{"ACKQ_" + name + "=" + value})
		}
		env = append(env, []string{"ACKQ_TLS_CERT=environ.go", "ACKQ_TLS_KEY=" + value})
	}
	for _, one := range env {
		if _, err := environ.Parse(one); err == nil || strings.Contains(strings.ToLower(err.Error()), "secret") || strings.ContainsFunc(err.Error(), unicode.IsControl) {
			t.Errorf("%q gives %q", one, err)
		}
	}
}

func TestVariablesOfOtherPrograms(t *testing.T) {
	for _, entry := range strings.Fields(`ACKQ_TEST_URL=x ACKQ_STREAM_URL=x ACKQ_HEADER_X_WORKERS=x ACKQ_QUEUE=q ACKQUIRE=1 MY_ACKQ_URL=x
		ACKQ_SERVICE_HOST=10.0.0.1 ACKQ_SERVICE_PORT=80 ACKQ_PORT=tcp://10.0.0.1:80 ACKQ_PORT_8080_TCP=tcp://10.0.0.1:8080 ACKQ_PORT_8080_TCP_ADDR=10.0.0.1
		ACKQ_PORT_8080_TCP_PORT=8080 ACKQ_DNS_PORT_53_UDP_PROTO=udp ACKQ_WORKER_SERVICE_PORT_HTTP=80 ACKQ_QUEUE_MAIL_SERVICE_PORT=80
		ACKQ_MAIL_SERVICE_SERVICE_HOST=10.0.0.1 ACKQ_MAIL_SERVICE_PORT=tcp://10.0.0.1:80`) {
		if got := parse(t, entry); !reflect.DeepEqual(got, new(environ.Settings)) {
			t.Errorf("%s gives %+v", entry, got)
		}
	}
	const both = "ACKQ_QUEUE_SERVICE_PORT_PAUSED=1"
	if !parse(t, both).Paused("service-port") || parse(t, both, "ACKQ_QUEUE_SERVICE_HOST=10.0.0.1").Paused("service-port") {
		t.Error("a queue's variable and a Service's named port are confused")
	}
}
