// Package httpapi reads RabbitMQ's management API. Package check and the operations share it.
package httpapi

import (
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"
)

const (
	defaultTimeout   = 30 * time.Second
	maxResponseBytes = 256 << 20 // about a million queues
)

// ErrNotMonitoring is what the API answers to a login that lacks the monitoring tag.
var ErrNotMonitoring error = &statusError{status: http.StatusUnauthorized, reason: "Not monitor user"}

var errNotAPI = errors.New("the answer is not the management API's")

// Config has the fields of check.Config that give access to the API. Errors call them by these names.
type Config struct {
	ManagementURL, URL, User, Token string
	HTTPClient                      *http.Client
}

// A Client reads the management API. Call [Client.FindAPI] before [Client.Get].
type Client struct {
	// Vhost and WorkerUser are those of the workers. WorkerUser is empty if only a token names the user.
	Vhost, WorkerUser string

	http          http.Client
	address       address
	prefix        string
	authorization string
	secret        string
}

// New checks cfg, and makes no request.
func New(cfg Config) (*Client, error) {
	uri, err := parseAMQP(cfg.URL)
	if err != nil {
		return nil, err
	}
	c := &Client{http: http.Client{Timeout: defaultTimeout}, Vhost: uri.Vhost}
	if c.WorkerUser, err = workerUser(&cfg, &uri); err != nil {
		return nil, err
	}
	if c.address, err = parseAddress(cfg.ManagementURL, uri.Scheme == "amqps"); err != nil {
		return nil, err
	}
	if cfg.HTTPClient != nil {
		c.http = *cfg.HTTPClient
	}
	c.http.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }

	user, password := uri.Username, uri.Password
	switch token, login := strings.TrimSpace(cfg.Token), c.address.login; {
	case token != "":
		c.secret = strings.TrimPrefix(token, "Bearer ")
		c.authorization = "Bearer " + c.secret
		return c, nil
	case login != nil:
		user = login.Username()
		password, _ = login.Password()
	case uri.Scheme == "amqps" && !c.address.isSecure():
		return nil, errors.New("Config.URL uses TLS, but http:// would send its password in the clear; use https://, or put a login in Config.ManagementURL")
	}
	c.secret = password
	c.authorization = "Basic " + base64.StdEncoding.EncodeToString([]byte(user+":"+password))
	return c, nil
}

// A statusError is a response with a status other than 200.
type statusError struct {
	status int
	reason string
}

func (r *statusError) Error() string {
	text := fmt.Sprintf("status %d", r.status)
	if r.status >= 300 && r.status < 400 {
		return text + ", a redirect, which is not followed; give the address that it leads to"
	} else if r.reason != "" {
		text += fmt.Sprintf(" %.200q", r.reason)
	}
	return text
}

func hasStatus(err error, status int) bool {
	var r *statusError
	return errors.As(err, &r) && r.status == status
}

// NotFound reports whether err is a response with status 404.
func NotFound(err error) bool { return hasStatus(err, http.StatusNotFound) }

// Denied reports whether err is a response that refuses the login, or its access.
func Denied(err error) bool {
	return hasStatus(err, http.StatusUnauthorized) || hasStatus(err, http.StatusForbidden)
}

// Get decodes the response for a path below /api. It escapes each part of the path.
func (c *Client) Get(ctx context.Context, into any, query string, path ...string) error {
	target := c.address.origin.String() + c.prefix + "/api"
	for _, part := range path {
		target += "/" + url.PathEscape(part)
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, strings.TrimSuffix(target+"?"+query, "?"), nil)
	if err != nil {
		return err
	}
	request.Close = true // a check leaves no idle connection behind
	request.Header.Set("Authorization", c.authorization)
	request.Header.Set("Accept", "application/json")
	response, err := c.http.Do(request)
	if failed := (*url.Error)(nil); errors.As(err, &failed) {
		return failed.Err
	} else if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()
	body, err := io.ReadAll(io.LimitReader(response.Body, maxResponseBytes))
	if err != nil {
		return err
	}
	if response.StatusCode != http.StatusOK {
		var answer struct{ Reason string }
		if _ = json.Unmarshal(body, &answer); c.secret != "" && strings.Contains(answer.Reason, c.secret) && len(c.secret) > 3 {
			answer.Reason = "" // a proxy may echo the request
		}
		return &statusError{response.StatusCode, answer.Reason}
	}
	if strings.TrimSpace(string(body)) == "null" || json.Unmarshal(body, into) != nil {
		return errNotAPI
	}
	return nil
}

// FindAPI finds the path prefix of the API, and returns the broker's version.
func (c *Client) FindAPI(ctx context.Context) (version string, err error) {
	for _, c.prefix = range c.address.prefixes {
		var overview struct {
			Version string `json:"rabbitmq_version"`
		}
		if err = c.Get(ctx, &overview, "disable_stats=true", "overview"); err == nil && overview.Version != "" {
			return overview.Version, nil
		}
		if err = cmp.Or(err, errNotAPI); !NotFound(err) && !errors.Is(err, errNotAPI) {
			break
		}
	}
	if Denied(err) {
		return "", fmt.Errorf("the management API at %s refuses the login (%w); it needs the right password or token, and the management tag", c.address.origin, err)
	}
	return "", fmt.Errorf("no management API at %s: %w; check the address, and that the plugin rabbitmq_management is enabled", c.address.origin, err)
}

// ExplainVhostError adds the cause and the fix to the error of reading one kind of the vhost's objects.
func (c *Client) ExplainVhostError(kind string, noVhost bool, err error) error {
	switch {
	case noVhost:
		return fmt.Errorf("the broker has no vhost %q; check Config.URL", c.Vhost)
	case Denied(err):
		return fmt.Errorf("read the %s of vhost %q: %w; the login needs the policymaker or the management tag and a permission in that vhost, "+
			"for which \"^$\" will do, or else the administrator tag", kind, c.Vhost, err)
	}
	return fmt.Errorf("read the %s of vhost %q: %w", kind, c.Vhost, err)
}
