// Package environ reads a worker's configuration from ACKQ_ variables, so that an
// operator can change it with no new build. Package service does this by itself.
//
// The fields of [Settings] are for the whole process. These override the code for
// one queue or stream:
//
//	ACKQ_QUEUE_<NAME>_WORKERS          8
//	ACKQ_QUEUE_<NAME>_PREFETCH         100, or 10-500 for an adaptive window
//	ACKQ_QUEUE_<NAME>_MODE             manual or auto
//	ACKQ_QUEUE_<NAME>_ATTEMPTS         10
//	ACKQ_QUEUE_<NAME>_PAUSED           true or false
//	ACKQ_QUEUE_<NAME>_HANDLER_TIMEOUT  30s, or 0 for no limit
//	ACKQ_QUEUE_<NAME>_WEIGHT           3
//	ACKQ_QUEUE_<NAME>_PARTITIONS       12, for a queue that has partitions in the code
//
// <NAME> is its name in upper case, with _ for each character that is not A to Z
// or 0 to 9. So orders.eu-west is ORDERS_EU_WEST.
//
// ACKQ_REMOTE_CONTROL, true or false, overrides RemoteControl for every stream and every queue that has a name.
package environ

import (
	"crypto/tls"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
)

// Settings holds what the environment says. The zero value overrides nothing.
// Its methods are safe for concurrent use, and do not apply the exported fields.
type Settings struct {
	// URLs is ACKQ_URL, with one URL for each node. It is nil if that is unset.
	URLs []string

	// TLS is made from the variables below. It is nil if none is set.
	//
	// ACKQ_TLS_CA is a PEM file of the certificates to trust, in place of the system's roots.
	// ACKQ_TLS_CERT and ACKQ_TLS_KEY are the PEM files of the client's certificate. They are
	// read for each connection, so that a renewed certificate is picked up.
	// ACKQ_TLS_SERVER_NAME is the name in the broker's certificate, if that is not the URL's host.
	TLS *tls.Config

	// Workers is ACKQ_WORKERS, the size of the shared pool. It is 0 if that is unset,
	// which pool.New does not take.
	Workers int

	// Drain is ACKQ_DRAIN, how long a shutdown lets handlers finish. It is 0 if that is unset.
	Drain time.Duration

	// Addr is ACKQ_LISTEN, the address of probes and metrics. It is empty if that is unset.
	Addr string

	overrides     []override // sorted by variable
	remoteControl *bool      // nil if ACKQ_REMOTE_CONTROL is unset
}

// Parse reads env, which has the form of [os.Environ]. The error has one line for
// each ACKQ_ variable that is misspelt or invalid. It shows no value but a file's path.
//
// White space and quotes around a value are dropped, and an empty value counts as
// unset. If a name occurs twice, the last one counts. Parse does not know which
// queues there are: see [Settings.CheckNames].
func Parse(env []string) (*Settings, error) {
	var (
		s     Settings
		files tlsFiles
		errs  []error
	)
	vars := ownVariables(env)
	for _, name := range slices.Sorted(maps.Keys(vars)) {
		if isForeign(name, vars) {
			continue
		}
		if set, known := s.setter(name, &files); !known {
			errs = append(errs, unknownError(name))
		} else if value := vars[name]; value != "" {
			if err := set(value); err != nil {
				errs = append(errs, fmt.Errorf("%s: %w", name, err))
			}
		}
	}
	var tlsErrs []error
	s.TLS, tlsErrs = files.loadAll()
	if err := join(append(errs, tlsErrs...)); err != nil {
		return nil, err
	}
	return &s, nil
}

// ownVariables returns the variables that seem meant for ackq, with their values trimmed.
func ownVariables(env []string) map[string]string {
	vars := map[string]string{}
	for _, entry := range env {
		if name, value, _ := strings.Cut(entry, "="); strings.HasPrefix(strings.TrimLeft(normalize(name), "_"), prefix) {
			vars[name] = trimValue(value)
		}
	}
	return vars
}

// setter returns the function that stores a variable's value.
func (s *Settings) setter(name string, files *tlsFiles) (set func(string) error, known bool) {
	switch name {
	case varURL:
		return into(&s.URLs, parseURLs), true
	case varWorkers:
		return into(&s.Workers, numberUpTo(maxWorkers)), true
	case varDrain:
		return into(&s.Drain, parseDrain), true
	case varListen:
		return into(&s.Addr, parseAddress), true
	case varRemote:
		return func(value string) error {
			on, err := parseBool(value)
			s.remoteControl = &on
			return err
		}, true
	case varCA:
		return into(&files.CA, anyText), true
	case varCert:
		return into(&files.Cert, anyText), true
	case varKey:
		return into(&files.Key, anyText), true
	case varServerName:
		return into(&files.ServerName, parseHost), true
	}
	queue, what, known := splitQueueVariable(name)
	return func(value string) error {
		o := override{queue: queue, setting: what}
		err := o.parse(value)
		s.overrides = append(s.overrides, o)
		return err
	}, known
}

func into[T any](field *T, parse func(string) (T, error)) func(string) error {
	return func(value string) (err error) {
		*field, err = parse(value)
		return err
	}
}

// join returns one line for each error, or nil if there is none.
func join(errs []error) error {
	for i, err := range errs {
		errs[i] = fmt.Errorf("environ: %w", err)
	}
	return errors.Join(errs...)
}
