package link

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"
)

// maxCredentialCalls bounds the calls of Dialer.Credentials that are left running
// because they ignore their context.
const maxCredentialCalls = 16

// A secret is what a Session has logged in with.
type secret struct {
	user, password string

	// The claims of a JWT, by its issuer's clock. Zero if there are none to read.
	issued, expires time.Time
}

func newSecret(user, password string) secret {
	s := secret{user: user, password: password}
	parts := strings.Split(password, ".")
	if len(parts) != 3 {
		return s
	}
	// The broker checks the signature. The claims only say when to get a new token.
	var claims struct {
		Issued  any `json:"iat"`
		Expires any `json:"exp"`
	}
	payload, err := base64.RawURLEncoding.DecodeString(strings.TrimRight(parts[1], "="))
	if err == nil && json.Unmarshal(payload, &claims) == nil {
		s.issued, s.expires = claimTime(claims.Issued), claimTime(claims.Expires)
	}
	return s
}

func claimTime(claim any) time.Time {
	if seconds, ok := claim.(float64); ok && seconds > 0 && seconds < 1<<40 {
		return time.Unix(int64(seconds), 0)
	}
	return time.Time{}
}

func (s secret) isToken() bool { return !s.expires.IsZero() }

// deadline returns when s expires by this machine's clock, given that the broker has
// just accepted it. It is zero if that is not known.
func (s secret) deadline(now time.Time) time.Time {
	left, life := s.expires.Sub(now), s.expires.Sub(s.issued)
	switch knownLife := !s.issued.IsZero() && life > 0; {
	case !s.isToken():
		return time.Time{}
	case knownLife && (left <= 0 || left > life): // the clock is ahead, or behind
		return now.Add(life)
	case left <= 0:
		return time.Time{}
	}
	return now.Add(left)
}

// replaces reports whether s is newer than old, and so should be sent.
func (s secret) replaces(old secret) bool {
	if s.isToken() && old.isToken() {
		return s.expires.After(old.expires)
	}
	return s.password != old.password
}

// expiryAdvice says what to do about a token that has expired.
func (c *Conn) expiryAdvice() string {
	if c.cfg.Credentials == nil {
		return "a token in the URL cannot be renewed, so set Dialer.Credentials to a function that returns a fresh one"
	}
	return "have Dialer.Credentials return a fresh one"
}

// explainLogin says why the broker may have refused to log in with s.
func (c *Conn) explainLogin(s secret) string {
	at := s.expires.UTC().Format(time.RFC3339)
	switch {
	case !s.isToken():
		return "check the user and password, and that any of #?/%@ in them is percent-encoded"
	case time.Now().Before(s.expires):
		return fmt.Sprintf("check the token's audience and signing key; if the broker's clock is past %s, it has expired: %s", at, c.expiryAdvice())
	}
	return fmt.Sprintf("the token has expired, at %s; %s", at, c.expiryAdvice())
}

// credentials calls Dialer.Credentials, and returns when ctx ends even if that does not.
func (c *Conn) credentials(ctx context.Context) (secret, error) {
	type result struct {
		secret secret
		err    error
	}
	select {
	case c.credentialSlots <- struct{}{}:
	default:
		return secret{}, errors.New("Dialer.Credentials hangs; it must return when its context ends")
	}
	done := make(chan result, 1)
	go func() {
		defer func() { <-c.credentialSlots }()
		var r result
		if failure := c.protect("Dialer.Credentials", func() {
			user, password, err := c.cfg.Credentials(ctx)
			r = result{newSecret(user, password), err}
		}); failure != nil {
			r.err = permanentError{failure}
		}
		done <- r
	}()
	var r result
	select {
	case r = <-done:
	case <-ctx.Done():
		r.err = context.Cause(ctx)
	}
	if r.err != nil {
		return secret{}, fmt.Errorf("Dialer.Credentials: %w", r.err)
	}
	return r.secret, nil
}
