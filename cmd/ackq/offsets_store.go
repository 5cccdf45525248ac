package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	"github.com/ackq/ackq/offset"
	"github.com/ackq/ackq/offset/brokerstore"
)

// openStore also returns what closes the store. That cannot lose a position,
// since every save has been waited for.
func (o *offsetsRun) openStore(ctx context.Context, write bool) (offset.Store, func(), error) {
	if o.file != "" {
		return openOffsetFile(o.file, write)
	}
	store, err := o.dialStreams(ctx, cmp.Or(o.streamURL, o.getenv("ACKQ_STREAM_URL"), streamURLOf(o.url)))
	if err != nil && codeOf(err) == exitUnavailable {
		err = fmt.Errorf("%w, or pass --file if the readers use one", err)
	}
	if err != nil {
		return nil, nil, err
	}
	return store, func() { _ = store.Close() }, nil
}

func (a *app) dialStreams(ctx context.Context, addr string) (*brokerstore.Store, error) {
	cfg, err := a.tlsConfig()
	if err != nil {
		return nil, err
	}
	store, err := withTimeout(ctx, a.timeout, func(ctx context.Context) (*brokerstore.Store, error) {
		return brokerstore.Dialer{TLS: cfg, Timeout: a.timeout}.Dial(ctx, addr)
	})
	if err != nil {
		return nil, failf(exitUnavailable, "%w; check the stream plugin and --stream-url", err)
	}
	return store, nil
}

// streamURLOf returns where the stream plugin of a broker listens by default.
func streamURLOf(amqpURL string) string {
	return editURLs(amqpURL, func(u *url.URL) {
		scheme, port := "rabbitmq-stream", "5552"
		if u.Scheme == "amqps" {
			scheme, port = "rabbitmq-stream+tls", "5551"
		}
		u.Scheme, u.Host, u.RawQuery = scheme, net.JoinHostPort(cmp.Or(u.Hostname(), "localhost"), port), ""
	})
}

// openOffsetFile never makes a new file. To read, it opens a copy: the file's own
// lock is held by a running reader, or would keep one from starting.
func openOffsetFile(path string, write bool) (_ offset.Store, _ func(), err error) {
	if _, err := os.Stat(path); err != nil {
		if _, noBackup := os.Stat(path + ".bak"); noBackup != nil {
			return nil, nil, fmt.Errorf("--file: %w", err)
		}
	}
	open, remove := path, func() {}
	if !write {
		dir, err := os.MkdirTemp("", "ackq-offsets-")
		if err != nil {
			return nil, nil, err
		}
		open, remove = filepath.Join(dir, filepath.Base(path)), func() { _ = os.RemoveAll(dir) }
		if err := cmp.Or(copyIfExists(path, open), copyIfExists(path+".bak", open+".bak")); err != nil {
			remove()
			return nil, nil, fmt.Errorf("--file: %w", err)
		}
	}
	f, err := offset.OpenFile(open)
	if err != nil {
		remove()
		return nil, nil, failf(codeOf(err), "%s", strings.ReplaceAll(err.Error(), open, path))
	}
	return f, func() { _ = f.Close(); remove() }, nil
}

func copyIfExists(from, to string) error {
	data, err := os.ReadFile(from)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	return os.WriteFile(to, data, 0o600)
}
