package environ

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"regexp"
	"strconv"
	"strings"
	"unicode"
)

// tlsFiles holds the values of the ACKQ_TLS_ variables.
type tlsFiles struct {
	// CA is a PEM file of the certificates to trust. Empty means the system's roots.
	CA string

	// Cert and Key are the PEM files of the client's certificate. They are read
	// for each connection, so that a renewed certificate is picked up.
	Cert, Key string

	// ServerName is the name in the broker's certificate. Empty means the URL's host.
	ServerName string
}

// load reads the files, and returns nil if no field is set. Its error calls each field
// by the name of its variable, and may quote a path.
func (f tlsFiles) load() (*tls.Config, error) {
	if f == (tlsFiles{}) {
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
var plainPath = regexp.MustCompile(`^(?:(?:/|[A-Za-z]:\\)[\pL\w./\\ -]*|[\pL\w./\\ ~-]+\.(?:pem|crt|cer|key))$`)

// loadAll is load with an error for the CA and one for the client's pair, neither of which shows a secret.
func (f tlsFiles) loadAll() (_ *tls.Config, errs []error) {
	ca, err := tlsFiles{CA: f.CA}.load()
	if err != nil {
		errs = append(errs, withoutSecret(err, varCA))
	}
	f.CA = ""
	cfg, err := f.load()
	if err != nil {
		errs = append(errs, withoutSecret(err, varCert+" and "+varKey))
	}
	if cfg != nil && ca != nil {
		cfg.RootCAs = ca.RootCAs
	}
	return cmp.Or(cfg, ca), errs
}

// withoutSecret leaves out a path that may be no path at all, such as the key itself.
func withoutSecret(err error, variables string) error {
	var bad *fs.PathError
	if errors.As(err, &bad) && !plainPath.MatchString(bad.Path) {
		return fmt.Errorf("%s: %w; give the path of a PEM file (the value is not shown, in case it is a key)", variables, bad.Err)
	} else if strings.ContainsFunc(err.Error(), unicode.IsControl) {
		return errors.New(strconv.Quote(err.Error()))
	}
	return err
}
