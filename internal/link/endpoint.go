package link

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"regexp"
	"strconv"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/internal/field"
	"github.com/ackq/ackq/internal/urls"
)

// An endpoint is one parsed URL. Only addr and vhost may be shown.
type endpoint struct {
	addr, vhost        string
	user, password     string
	mechanism          string
	heartbeat, timeout time.Duration
	channelMax         uint16
	tls                *tls.Config
	warning            string // about its options
}

// errMalformed includes no part of the URL: when a URL does not parse as meant, any
// part of it may be the password.
var errMalformed = errors.New("it is not of the form amqp[s]://user:password@host:port/vhost; " +
	"percent-encode any of #?/%@ and spaces in the user, password or vhost, or use Dialer.Credentials")

var (
	nameValue    = regexp.MustCompile(`^[\w ]+=`)
	loginInVhost = regexp.MustCompile(`(?i)(^|[;&,])(password|pwd)=`)
)

// parseEndpoints returns the endpoints of all that was passed to Dial.
func parseEndpoints(texts []string, cfg *Config) ([]endpoint, error) {
	var all []endpoint
	for i, text := range texts {
		each, err := urls.Split(text)
		if err != nil {
			return nil, fmt.Errorf("URL %d: %w", i+1, err)
		}
		for j, raw := range each {
			e, err := parseEndpoint(raw, cfg)
			if err != nil && len(each) > 1 {
				err = fmt.Errorf("host %d: %w", j+1, err)
			}
			if err != nil {
				return nil, fmt.Errorf("URL %d: %w", i+1, err)
			}
			all = append(all, e)
		}
	}
	return all, nil
}

func checkScheme(raw string) error {
	const form = "it is not of the form amqp[s]://user:password@host:port/vhost"
	scheme, _, ok := strings.Cut(strings.ToLower(raw), "://")
	switch {
	case ok && (scheme == "amqp" || scheme == "amqps"):
		return nil
	case ok && (scheme == "http" || scheme == "https"):
		return errors.New(form + ", and may be the management UI's; use amqp:// and the AMQP port, usually 5672")
	case ok && strings.HasPrefix(scheme, "rabbitmq-stream"):
		return errors.New(form + ", but the stream plugin's, which only brokerstore takes; use amqp:// and the AMQP port, usually 5672")
	case !ok && nameValue.MatchString(raw):
		return errors.New(form + "; write the settings of a name=value connection string in that form")
	}
	return errors.New(form + "; start it with amqp://, or with amqps:// for TLS")
}

// parseEndpoint reads a URL with one host.
func parseEndpoint(raw string, cfg *Config) (endpoint, error) {
	raw = strings.TrimSpace(raw)
	if err := checkScheme(raw); err != nil {
		return endpoint{}, err
	}
	if strings.Contains(urls.AfterHost(raw), "@") { // a raw password has ended the host early
		return endpoint{}, errMalformed
	}
	u, err := url.Parse(raw)
	if err != nil {
		return endpoint{}, errMalformed
	}
	opts, base := parseOptions(u.RawQuery), raw[:strings.IndexAny(raw+"?", "?#")]
	uri, err := amqp.ParseURI(base + "?" + opts.known.Encode())
	if err != nil {
		if _, err := amqp.ParseURI(base); err == nil {
			return endpoint{}, errors.New("heartbeat (seconds, to 65535), connection_timeout (milliseconds) and channel_max (to 65535) " +
				"must be whole numbers with no unit, and options are joined by &")
		}
		return endpoint{}, errMalformed
	}
	if uri.Port < 1 || uri.Port > 65535 {
		return endpoint{}, errMalformed
	}
	if loginInVhost.MatchString(uri.Vhost) { // errors show the vhost
		return endpoint{}, errMisplacedLogin
	}
	if err := field.CheckText("the vhost", uri.Vhost); err != nil {
		return endpoint{}, err
	}
	e := endpoint{
		addr: net.JoinHostPort(uri.Host, strconv.Itoa(uri.Port)), vhost: uri.Vhost,
		user: uri.Username, password: uri.Password, mechanism: "PLAIN",
		heartbeat: cfg.Heartbeat, timeout: cfg.Timeout, channelMax: uri.ChannelMax, warning: opts.warning(),
	}
	if seconds, _ := strconv.Atoi(opts.known.Get("heartbeat")); seconds > 0 {
		e.heartbeat = time.Duration(seconds) * time.Second
	}
	if uri.ConnectionTimeout > 0 {
		e.timeout = time.Duration(uri.ConnectionTimeout) * time.Millisecond
	}
	if len(uri.AuthMechanism) > 0 {
		e.mechanism = strings.ToUpper(uri.AuthMechanism[0])
		if !usable("auth_mechanism", e.mechanism) {
			return endpoint{}, errors.New("auth_mechanism must be plain, amqplain or external")
		}
	}
	switch {
	case uri.Scheme == "amqps":
		e.tls, err = tlsConfig(&uri, cfg.TLS)
	case cfg.TLS != nil || uri.CertFile != "" || uri.CACertFile != "":
		err = errors.New("TLS is configured, but amqp:// would send the password in the clear; use amqps://")
	}
	return e, cmp.Or(err, opts.check(&e, cfg))
}

// tlsConfig adds what the URL says to a copy of base.
func tlsConfig(uri *amqp.URI, base *tls.Config) (*tls.Config, error) {
	cfg := base.Clone()
	if cfg == nil {
		cfg = &tls.Config{MinVersion: tls.VersionTLS12}
	}
	if uri.ServerName != "" {
		cfg.ServerName = uri.ServerName
	} else if cfg.ServerName == "" {
		cfg.ServerName = uri.Host
	}
	if uri.CACertFile != "" {
		pem, err := os.ReadFile(uri.CACertFile)
		if err != nil {
			return nil, fmt.Errorf("cacertfile: %w", err)
		}
		cfg.RootCAs = x509.NewCertPool()
		if !cfg.RootCAs.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("cacertfile %s holds no PEM certificate", uri.CACertFile)
		}
	}
	if certFile, keyFile := uri.CertFile, uri.KeyFile; certFile != "" || keyFile != "" {
		// Read for each connection, so that a renewed certificate is picked up.
		cfg.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
			cert, err := tls.LoadX509KeyPair(certFile, keyFile)
			return &cert, err
		}
		if _, err := cfg.GetClientCertificate(nil); err != nil {
			return nil, fmt.Errorf("certfile and keyfile: %w", err)
		}
	}
	return cfg, nil
}
