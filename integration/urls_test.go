package integration_test

import (
	"context"
	"errors"
	"io"
	"net"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/offset/brokerstore"
)

// madeUpHosts returns a Dialer for which only up is there, and is the broker under
// test. It notes the addresses that it is asked for.
func madeUpHosts(t *testing.T, up string) (broker.Dialer, *journal[string]) {
	uri, asked := dialURI(t), new(journal[string])
	return broker.Dialer{NetDial: func(ctx context.Context, network, addr string) (net.Conn, error) {
		if asked.add(addr); addr != up {
			return nil, errors.New("no such host")
		}
		return new(net.Dialer).DialContext(ctx, network, net.JoinHostPort(uri.Host, strconv.Itoa(uri.Port)))
	}}, asked
}

// spell fills in the login and the vhost of the broker under test.
func spell(t *testing.T, text string) string {
	uri := dialURI(t)
	return strings.NewReplacer("LOGIN", url.UserPassword(uri.Username, uri.Password).String(), "VHOST", url.PathEscape(uri.Vhost)).Replace(text)
}

func TestURLsAsPeopleWriteThemConnect(t *testing.T) {
	t.Parallel()
	for text, want := range map[string]string{
		"amqp://LOGIN@h1:5672,h2:5673/VHOST":                                      "h1:5672 h2:5673",
		"amqp://LOGIN@h1,h2,h3/VHOST?heartbeat=5":                                 "h1:5672 h2:5672 h3:5672",
		"amqp://LOGIN@h1:1; h2:2,/VHOST":                                          "h1:1 h2:2",
		"amqp://LOGIN@[::1]:1,[fd00::2]:2/VHOST":                                  "[::1]:1 [fd00::2]:2",
		"amqp://LOGIN@h1/VHOST,amqp://LOGIN@h2:2/VHOST":                           "h1:5672 h2:2",
		"amqp://LOGIN@h1/VHOST;amqp://LOGIN@h2/VHOST;":                            "h1:5672 h2:5672",
		"amqp://LOGIN@h1/VHOST?heartbeat=5 amqp://LOGIN@h2/VHOST":                 "h1:5672 h2:5672",
		"amqp://LOGIN@h1/VHOST\r\namqp://LOGIN@h2/VHOST\r\n":                      "h1:5672 h2:5672",
		`["amqp://LOGIN@h1/VHOST", "amqp://LOGIN@h2/VHOST"]`:                      "h1:5672 h2:5672",
		`"amqp://LOGIN@h1/VHOST"`:                                                 "h1:5672",
		"\ufeff 'amqp://LOGIN@h1/VHOST'\r\n":                                      "h1:5672",
		"AMQP://LOGIN@rabbit_1.example./VHOST":                                    "rabbit_1.example.:5672",
		"amqp://LOGIN@h1:/VHOST":                                                  "h1:5672",
		"amqp://LOGIN@/VHOST":                                                     "localhost:5672",
		"amqp://LOGIN@[fe80::1%25eth0]/VHOST":                                     "[fe80::1%eth0]:5672",
		"amqp://LOGIN@h1:15672/VHOST":                                             "h1:15672", // AMQP may be mapped to any port
		"amqp://LOGIN@h1/VHOST?ssl=false&frame_max=4096&locale=en_US&heartbeat=0": "h1:5672",
	} {
		addrs := strings.Fields(want)
		d, asked := madeUpHosts(t, addrs[len(addrs)-1])
		t.Run(want, func(t *testing.T) {
			t.Parallel()
			if dialConn(t, d, spell(t, text)); !slices.Equal(asked.all(), addrs) {
				t.Errorf("%q dialled %v, want %v", text, asked.all(), addrs)
			}
		})
	}
}

func TestURLsThatCannotWorkAreRefusedWithTheFix(t *testing.T) {
	t.Parallel()
	for text, fix := range map[string]string{
		" \n":                                       "is empty",
		`""`:                                        "is empty",
		"h1:5672":                                   "start it with amqp://",
		"u:hunter@h1,h2":                            "start it with amqp://",
		"ACKQ_URL=amqp://u:hunter@h1":               "start it with amqp://",
		"host=h1;username=u;password=hunter":        "name=value",
		"pyamqp://u:hunter@h1//":                    "start it with amqp://",
		"https://u:hunter@h1:15671/":                "management",
		"rabbitmq-stream://u:hunter@h1:5552/":       "stream plugin",
		"amqps://u:hunter@amqps://h1:5671":          "two schemes",
		"amqp://u:hunter@h1,h2:5673/":               "each host its port",
		"amqp://u:hunter@h1:1,h2:x/":                "host:port",
		"amqp://u:hunter@fd00::2/":                  "[::1]",
		"amqp://u:hunter@h1:5672:5672/":             "host:port",
		"amqp://u:hunter@$RABBIT_HOST/":             "variable",
		"amqp://u:hunter@${RABBIT_HOST}/":           "variable",
		"amqp://h1;password=hunter":                 "host:port",
		"amqp://h1/;username=u;password=hunter":     "user:password@",
		"amqp://u:1,hunter/2@h1/":                   "percent-encode",
		"amqp://u:hunter 2@h1,h2/":                  "percent-encode",
		"amqp://u:100%hunter@h1/":                   "percent-encode",
		"amqp://h1/?username=u&password=hunter":     "user:password@",
		"amqp://u:hunter@h1/?vhost=app":             "after the host",
		"amqp://u:hunter@h1/?ssl=true":              "amqps://",
		"amqp://u:hunter@h1/?heartbeat=30s":         "seconds",
		"amqp://u:hunter@h1/?connection_timeout=5s": "milliseconds",
	} {
		t.Run(fix, func(t *testing.T) {
			t.Parallel()
			d, asked := madeUpHosts(t, "")
			if said := dialRefused(t, d, text, fix); strings.Contains(said, "hunter") || len(asked.all()) > 0 {
				t.Errorf("%q dialled %v, and said %s", text, asked.all(), said)
			}
		})
	}
}

func TestARefusedVhostSaysWhatItTookForOne(t *testing.T) {
	t.Parallel()
	for path, fix := range map[string]string{"&heartbeat=5": "options follow a ?", ",h2:5672/": "h1:5672,h2:5672", "app/": "slash"} {
		d, _ := madeUpHosts(t, "h1:5672")
		dialRefused(t, d, spell(t, "amqp://LOGIN@h1/"+path), fix)
	}
}

func TestURLOptionsAreHonouredOrNamedInTheLog(t *testing.T) {
	t.Parallel()
	d, _ := madeUpHosts(t, "h1:5672")
	for _, query := range []string{"channelMax=2", "heartbeat=5;channel_max=2", "heartbeat=5&amp;Channel-Max=2"} {
		conn, logs := dialConn(t, d, spell(t, "amqp://LOGIN@h1/VHOST?"+query))
		err := conn.WithChannel(t.Context(), func(*amqp.Channel) error {
			return conn.WithChannel(dialCtx(t, dialBrief), func(*amqp.Channel) error { return nil })
		})
		if dialWantErr(t, err, "channel_max is 2"); logs.Warnings() > 0 {
			t.Errorf("%s drew a warning", query)
		}
	}
	for query, want := range map[string]string{
		"hearbeat=5": "hearbeat", "token=hunter": "token", "heartbeat=30000": "seconds",
		"connectionTimeout=5s": "connectionTimeout", "requestedHeartbeat=PT30S": "requestedHeartbeat",
		"channelMax=100000": "channelMax", "authMechanism=hunter": "authMechanism",
	} {
		_, logs := dialConn(t, d, spell(t, "amqp://LOGIN@h1/VHOST?"+query))
		if logs.Count(want) != 1 || logs.Count("hunter") > 0 {
			t.Errorf("%s logged %s", query, logs)
		}
	}
}

func TestAConnectionTimeoutThatWasMeantInSecondsStillConnects(t *testing.T) {
	t.Parallel()
	p, through := mq.Proxy(t)
	p.SetDelay(30 * time.Millisecond)
	if _, logs := dialConn(t, broker.Dialer{}, through+"?connection_timeout=30"); logs.Count("milliseconds") == 0 {
		t.Errorf("it logged %s", logs)
	}
}

func TestAPortThatIsNotAMQPIsRefusedWithTheFix(t *testing.T) {
	t.Parallel()
	t.Run("the stream plugin", func(t *testing.T) {
		t.Parallel()
		plugin, err := url.Parse(mq.StreamURL(t))
		dialMust(t, err)
		dialRefused(t, broker.Dialer{NetDial: func(ctx context.Context, network, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, network, plugin.Host)
		}}, "amqp://h1:5552", "stream plugin")
	})
	for _, c := range []struct{ port, answer, fix string }{
		{"15672", "", "management"},
		{"5552", "", "stream plugin"},
		{"8080", "HTTP/1.1 400 Bad Request\r\n\r\n", "HTTP"},
		{"5672", "AMQP\x00\x01\x00\x00", "0-9-1"},
		{"22", "SSH-2.0-OpenSSH_9.2\r\n", "not AMQP"},
	} {
		t.Run(c.port, func(t *testing.T) {
			t.Parallel()
			dialRefused(t, broker.Dialer{NetDial: func(context.Context, string, string) (net.Conn, error) {
				client, server := net.Pipe()
				go func() {
					if _, err := io.ReadFull(server, make([]byte, 8)); err == nil && c.answer != "" {
						_, _ = io.WriteString(server, c.answer)
					}
				}()
				return client, nil
			}}, "amqp://h1:"+c.port, c.fix)
		})
	}
}

func TestTheOffsetStoreTakesURLsAsPeopleWriteThem(t *testing.T) {
	t.Parallel()
	whole := mq.StreamURL(t)
	u, err := url.Parse(whole)
	dialMust(t, err)
	down, _ := mq.Proxy(t)
	down.Refuse(true)
	for _, text := range []string{
		" \"" + whole + "\"\r\n",
		strings.Replace(whole, u.Host, down.Addr()+","+u.Host, 1),
		strings.Replace(whole, u.Host, down.Addr(), 1) + ";" + whole,
	} {
		store, err := brokerstore.Dial(t.Context(), text)
		dialMust(t, err)
		dialMust(t, store.Close())
	}
}
