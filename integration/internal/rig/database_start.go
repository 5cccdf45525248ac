package rig

import (
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
)

// errUnavailable means that there is no way to get a server, and not that one failed.
var errUnavailable = errors.New("is not available")

// A runner runs the commands of a databaseSpec.
type runner interface {
	// create prepares the server's files. It completes the site with what only the runner knows.
	create(site) error
	start() error
	running() bool
	// crash sends the crash signal, and waits until the server has ended.
	crash() error
	// remove ends the server and deletes its files, also after a failed create or start.
	remove() error
	logTail() string
}

func findDatabase(kind DatabaseKind) (*Database, error) {
	if address := os.Getenv(kind.variable("_URL")); address != "" {
		return useExternalDatabase(kind, address)
	}
	return StartDatabase(kind)
}

// chooseRunner starts nothing.
func chooseRunner(kind DatabaseKind) (runner, error) {
	spec, variable := databaseSpecs[kind], kind.variable("_IMAGE")
	if image := os.Getenv(variable); image != "" {
		pool, err := connectDocker()
		if err != nil {
			return nil, fmt.Errorf("%s is set, but there is %w: %w", variable, errNoDocker, err)
		}
		return newDatabaseContainer(pool, image, spec), nil
	}
	installed, missing := findInstalled(kind)
	if !errors.Is(missing, errUnavailable) {
		return installed, missing
	}
	if spec.image == "" {
		return nil, fmt.Errorf("%w, and %s names no image", missing, variable)
	}
	pool, err := connectDocker()
	if err != nil {
		return nil, fmt.Errorf("%w, and there is %w: %w", missing, errNoDocker, err)
	}
	return newDatabaseContainer(pool, spec.image, spec), nil
}

// StartDatabase starts a new server, whatever the URL variables say.
func StartDatabase(kind DatabaseKind) (_ *Database, err error) {
	d := &Database{kind: kind, spec: databaseSpecs[kind]}
	if d.runner, err = chooseRunner(kind); err != nil {
		return nil, err
	}
	if err := d.create(); err != nil {
		return nil, errors.Join(err, d.Remove())
	}
	if err := d.Start(); err != nil {
		return nil, errors.Join(err, d.Remove())
	}
	return d, nil
}

func (d *Database) create() (err error) {
	s := site{host: "127.0.0.1", password: rand.Text()}
	if d.spec.behind != "" {
		if d.behind, err = StartDatabase(d.spec.behind); err != nil {
			return fmt.Errorf("%s needs a server behind it: %w", d.kind, err)
		}
		s.behindPort = d.behind.url.Port()
	}
	ports, err := freePorts(1)
	if err != nil {
		return err
	}
	s.port = ports[0]
	if d.url, err = url.Parse(d.spec.url(net.JoinHostPort(s.host, s.port), s.password)); err != nil {
		return err
	}
	return d.runner.create(s)
}

// Start starts the server again after Kill, and returns once it takes queries.
func (d *Database) Start() error {
	if err := d.runner.start(); err != nil {
		return err
	}
	return d.await()
}

func (d *Database) await() (err error) {
	poll(func() bool {
		err = d.exec(pingTimeout, "SELECT 1")
		return err == nil || !d.runner.running()
	})
	if err != nil {
		return fmt.Errorf("the server did not come up: %w; its log ends:\n%s", err, d.runner.logTail())
	}
	return nil
}

// Kill ends a server from StartDatabase with no clean shutdown.
func (d *Database) Kill() error { return d.runner.crash() }

// URL returns that of a user who may do anything.
func (d *Database) URL() string { return d.url.String() }

// Remove ends the server, and deletes its files.
func (d *Database) Remove() error {
	if d.external() {
		return nil
	}
	err := d.runner.remove()
	if d.behind != nil {
		err = errors.Join(err, d.behind.Remove())
	}
	return err
}
