package environ

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"
)

// TLSFiles holds the values of the ACKQ_TLS_ variables. [Parse] loads them by itself;
// this is for a program that also takes them from flags, as the ackq command does.
type TLSFiles struct {
	// CA is a PEM file of the certificates to trust. Empty means the system's roots.
	CA string

	// Cert and Key are the PEM files of the client's certificate. They are read
	// for each connection, so that a renewed certificate is picked up.
	Cert, Key string

	// ServerName is the name in the broker's certificate. Empty means the URL's host.
	ServerName string
}

// Load reads the files, and returns nil if no field is set. Its error calls each field
// by the name of its variable, and may quote a path.
func (f TLSFiles) Load() (*tls.Config, error) {
	if f == (TLSFiles{}) {
		return nil, nil
	}
	cfg := &tls.Config{MinVersion: tls.VersionTLS12, ServerName: f.ServerName}
	if f.CA != "" {
		pem, err := os.ReadFile(f.CA)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", varCA, err)
		}
		if cfg.RootCAs = x509.NewCertPool(); !cfg.RootCAs.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("%s: %s holds no PEM certificate", varCA, f.CA)
		}
	}
	if (f.Cert == "") != (f.Key == "") {
		return nil, fmt.Errorf("%s and %s go together; give both", varCert, varKey)
	} else if f.Cert != "" {
		cfg.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
			cert, err := tls.LoadX509KeyPair(f.Cert, f.Key)
			return &cert, err
		}
		if _, err := cfg.GetClientCertificate(nil); err != nil {
			return nil, fmt.Errorf("%s and %s: %w", varCert, varKey, err)
		}
	}
	return cfg, nil
}

// plainPath matches an absolute path, or one with a usual extension. It matches no URL, PEM text or terminal escape.
var plainPath = regexp.MustCompile(`^(?:(?:/|[A-Za-z]:\\)[\w./\\ -]*|[\w./\\ ~-]+\.(?:pem|crt|cer|key))$`)

// loadAll is Load with an error for the CA and one for the client's pair, neither of which shows a secret.
func (f TLSFiles) loadAll() (*tls.Config, []error) {
	cfg, err := f.Load()
	if err == nil {
		return cfg, nil
	}
	var errs []error
	check := func(part TLSFiles, variables string) {
		if _, err := part.Load(); err != nil && part.canBeShown(err) {
			errs = append(errs, err)
		} else if err != nil {
			errs = append(errs, fmt.Errorf("%s: no PEM file can be read there; give a file's path, and not what it holds", variables))
		}
	}
	check(TLSFiles{CA: f.CA}, varCA)
	check(TLSFiles{Cert: f.Cert, Key: f.Key}, varCert+" and "+varKey)
	if len(errs) == 0 {
		errs = append(errs, errors.New("a file of the ACKQ_TLS_ variables changed while it was read; start again"))
	}
	return nil, errs
}

// canBeShown reports whether err quotes nothing of f but plain paths.
func (f TLSFiles) canBeShown(err error) bool {
	for _, path := range []string{f.CA, f.Cert, f.Key} {
		if path != "" && !plainPath.MatchString(path) && strings.Contains(err.Error(), " "+path) {
			return false
		}
	}
	return true
}
