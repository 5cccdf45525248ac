package environ_test

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"math/big"
	"os"
	"path/filepath"
	"testing"

	"github.com/ackq/ackq/environ"
)

// writePair writes a certificate and its key to one file.
func writePair(t *testing.T, path string, serial int64) {
	t.Helper()
	public, private, keyErr := ed25519.GenerateKey(rand.Reader)
	template := &x509.Certificate{SerialNumber: big.NewInt(serial)}
	cert, certErr := x509.CreateCertificate(rand.Reader, template, template, public, private)
	key, marshalErr := x509.MarshalPKCS8PrivateKey(private)
	text := append(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert}), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})...)
	if err := errors.Join(keyErr, certErr, marshalErr, os.WriteFile(path, text, 0o600)); err != nil {
		t.Fatal(err)
	}
}

func TestTLS(t *testing.T) {
	path := filepath.Join(t.TempDir(), "pair.pem")
	writePair(t, path, 1)
	if cfg := parse(t, "ACKQ_TLS_CA="+path+"\r").TLS; cfg == nil || cfg.RootCAs == nil || cfg.GetClientCertificate != nil {
		t.Errorf("a CA alone gives %+v", cfg)
	}
	cfg := parse(t, "ACKQ_TLS_CA="+path, "ACKQ_TLS_CERT="+path, "ACKQ_TLS_KEY="+path, "ACKQ_TLS_SERVER_NAME=rabbit").TLS
	writePair(t, path, 2)
	if cert, err := cfg.GetClientCertificate(nil); err != nil || cert.Leaf.SerialNumber.Int64() != 2 || cfg.RootCAs == nil || cfg.ServerName != "rabbit" {
		t.Errorf("after a renewal: %+v, %v", cfg, err)
	}
	_, err := environ.Parse([]string{"ACKQ_TLS_CA=tls.go", "ACKQ_TLS_CERT=" + path, "ACKQ_TLS_KEY=missing.key"})
	says(t, err, "ACKQ_TLS_CA: tls.go holds no PEM", "ACKQ_TLS_KEY: open missing.key")
	_, err = environ.Parse([]string{"ACKQ_TLS_CA=/home/józef/ca.pem"})
	says(t, err, "ACKQ_TLS_CA: open /home/józef/ca.pem")
}
