package link

import (
	"encoding/base64"
	"strings"
	"testing"
	"time"
)

func jwt(claims string) string {
	return "e30." + base64.RawURLEncoding.EncodeToString([]byte(claims)) + ".c2ln"
}

func TestDeadlineOfASecret(t *testing.T) {
	now := time.Unix(10_000, 0)
	for name, c := range map[string]struct {
		password string
		want     time.Duration // 0 for unknown
	}{
		"fresh":                   {jwt(`{"iat":10000,"exp":10300}`), 300 * time.Second},
		"cached":                  {jwt(`{"iat":9800,"exp":10100}`), 100 * time.Second},
		"no iat":                  {jwt(`{"exp":10100.5}`), 100 * time.Second},
		"iat is text":             {jwt(`{"iat":"x","exp":10100}`), 100 * time.Second},
		"clock behind":            {jwt(`{"iat":13600,"exp":13900}`), 300 * time.Second},
		"clock ahead":             {jwt(`{"iat":6400,"exp":6700}`), 300 * time.Second},
		"clock ahead, and no iat": {jwt(`{"exp":6700}`), 0},
		"no exp":                  {jwt(`{"iat":10000}`), 0},
		"huge exp":                {jwt(`{"exp":1e300}`), 0},
		"not JSON":                {jwt(`{`), 0},
		"a password":              {"a.b.c", 0},
	} {
		got := newSecret("", c.password).deadline(now)
		if got.IsZero() != (c.want == 0) || c.want != 0 && got.Sub(now) != c.want {
			t.Errorf("%s: got %v, want %v from %v", name, got, c.want, now)
		}
	}
}

// Caches commonly give out a new token only in the last 10 s of the old one.
func TestACacheIsAskedInTimeAndNotOften(t *testing.T) {
	for _, life := range []time.Duration{30 * time.Second, 5 * time.Minute, time.Hour} {
		now := time.Unix(0, 0)
		deadline, asks := now.Add(life), 0
		for ; deadline.Sub(now) > 10*time.Second; asks++ {
			now = now.Add(refreshWait(deadline, now, asks == 0))
		}
		if left := deadline.Sub(now); left < 5*time.Second || asks > 40 {
			t.Errorf("life %v: %v is left after %d calls", life, left, asks)
		}
	}
}

func TestWhichRefusalsAreForAnExpiredToken(t *testing.T) {
	const refused = "ACCESS_REFUSED - write access to exchange 'x' in vhost '/' refused for user 'u'"
	const expired = refused + `, backend rabbit_auth_backend_oauth2 returned an error: "Provided JWT token has expired at timestamp 1"`
	for _, c := range []struct {
		text       string
		past, want bool
	}{
		{expired, false, true},
		{expired[:len(expired)-30] + "...", false, true},
		{refused, false, false},
		{refused, true, false},
		{strings.Replace(refused, "'x'", "'token has expired'", 1), true, false},
		{refused + ", backend rabbit_auth_backend_http returned an error: timeout", false, false},
		{refused[:50] + "...", false, false},
		{refused[:50] + "...", true, true},
	} {
		if got := saysExpired(c.text, c.past); got != c.want {
			t.Errorf("%q, past expiry %v: got %v", c.text, c.past, got)
		}
	}
}
