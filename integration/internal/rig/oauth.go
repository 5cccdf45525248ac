package rig

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"os"
	"testing"
	"time"
)

// The broker's OAuth plugin runs beside the internal users.
const authBackends = `auth_backends.1 = internal
auth_backends.2 = rabbit_auth_backend_oauth2
`

const oauthConf = `,
{rabbitmq_auth_backend_oauth2, [
  {resource_server_id, <<"rabbitmq">>},
  {key_config, [{default_key, <<"ackq">>}, {signing_keys, #{
    <<"ackq">> => {map, #{<<"kty">> => <<"oct">>, <<"alg">> => <<"HS256">>, <<"k">> => <<"%s">>}}
  }}]}
]}`

// signingKey is the key that this process's containers trust.
var signingKey = rand.Text() + rand.Text()

func oauthSettings() string { return fmt.Sprintf(oauthConf, encode([]byte(signingKey))) }

// An oauthServer takes tokens that are signed with a key.
type oauthServer interface{ oauthKey() string }

func (*container) oauthKey() string { return signingKey }

// An Issuer makes OAuth tokens for the broker.
type Issuer struct {
	Key     string
	Subject string
	Scope   string
}

// Issuer returns one whose tokens may do anything.
func (r *Rig) Issuer(t testing.TB) Issuer {
	t.Helper()
	i := Issuer{Subject: "worker", Scope: "rabbitmq.configure:*/* rabbitmq.write:*/* rabbitmq.read:*/*"}
	what := "take OAuth tokens"
	switch r.backend.(type) {
	case external, controlled:
		if i.Key = os.Getenv("ACKQ_TEST_OAUTH_KEY"); i.Key != "" {
			return i
		}
		what += " without ACKQ_TEST_OAUTH_KEY"
	}
	i.Key = need[oauthServer](t, r, what).oauthKey()
	return i
}

// Token returns a JWT that expires at the start of that second.
func (i Issuer) Token(expires time.Time) string {
	claims, _ := json.Marshal(map[string]any{
		"aud": "rabbitmq", "sub": i.Subject, "scope": i.Scope, "iat": time.Now().Unix(), "exp": expires.Unix(),
	})
	signed := encode([]byte(`{"alg":"HS256","kid":"ackq","typ":"JWT"}`)) + "." + encode(claims)
	mac := hmac.New(sha256.New, []byte(i.Key))
	mac.Write([]byte(signed))
	return signed + "." + encode(mac.Sum(nil))
}

func encode(b []byte) string { return base64.RawURLEncoding.EncodeToString(b) }
