package main

import (
	"cmp"
	"crypto/sha256"
	"crypto/subtle"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"time"

	"golang.org/x/time/rate"
)

// minPassword is long enough that it cannot be guessed over HTTP.
const minPassword = 12

// consoleAccess says who can reach the console.
type consoleAccess struct {
	addr     string
	hosts    []string
	password string
}

// prepare checks and tidies the settings, and returns where to listen.
func (c *consoleAccess) prepare() (*net.TCPAddr, error) {
	addr, err := net.ResolveTCPAddr("tcp", strings.TrimSpace(c.addr))
	if err != nil || c.addr == "" {
		return nil, usagef("the console cannot listen on %q; use an address such as 127.0.0.1:8080", c.addr)
	}
	switch c.password = strings.TrimSpace(c.password); { // a secret from a file often ends in a newline
	case c.password == "" && !addr.IP.IsLoopback():
		return nil, usagef("others can reach %s, and the console shows and deletes messages; set ACKQ_CONSOLE_PASSWORD, or listen on 127.0.0.1", c.addr)
	case c.password != "" && len(c.password) < minPassword:
		return nil, usagef("ACKQ_CONSOLE_PASSWORD is too short; use %d characters or more", minPassword)
	}
	given := c.hosts
	c.hosts = []string{"localhost", hostName(c.addr)}
	for _, host := range given {
		if host = hostName(host); host == "" || strings.ContainsAny(host, "*/@ ") {
			return nil, usagef("--allow-host takes a whole host name, such as ackq.example.com")
		}
		c.hosts = append(c.hosts, host)
	}
	return addr, nil
}

// hostName returns a host without its port, in the form in which two are compared.
func hostName(host string) string {
	if strings.Contains(host, "/") {
		return ""
	}
	return strings.ToLower(strings.TrimSuffix((&url.URL{Host: strings.TrimSpace(host)}).Hostname(), "."))
}

// knows refuses a name that another site has pointed at this address, so that its scripts could read
// the console. An IP address cannot be used for that.
func (c *consoleAccess) knows(host string) bool {
	_, err := netip.ParseAddr(hostName(host))
	return err == nil || hostName(host) != "" && slices.Contains(c.hosts, hostName(host))
}

// guard checks the Host header and the password.
func (c *consoleAccess) guard(log *slog.Logger, next http.Handler) http.Handler {
	want, sometimes := sha256.Sum256([]byte(c.password)), &rate.Sometimes{Interval: time.Second}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, password, given := r.BasicAuth()
		switch got := sha256.Sum256([]byte(password)); {
		case !c.knows(r.Host):
			http.Error(w, "The console does not know this host name. Open it by its IP address, or start it with --allow-host and the name.", http.StatusMisdirectedRequest)
		case c.password != "" && subtle.ConstantTimeCompare(got[:], want[:]) != 1:
			if given { // without the user's name, where people type their password by mistake
				sometimes.Do(func() { log.Warn("ackq: the console refused a wrong password", "remote", r.RemoteAddr) })
			}
			w.Header().Set("WWW-Authenticate", `Basic realm="ackq", charset="UTF-8"`)
			http.Error(w, "Log in with your name, and the console's password.", http.StatusUnauthorized)
		default:
			next.ServeHTTP(w, r)
		}
	})
}

// allow is for console.Config. It lets everyone who has passed guard make changes.
func (c *consoleAccess) allow(r *http.Request) (operator string, ok bool) {
	name, _, _ := r.BasicAuth()
	if c.password == "" {
		return "local", true
	} else if strings.Contains(name, c.password) {
		name = ""
	}
	return cmp.Or(name, "unnamed"), true
}
