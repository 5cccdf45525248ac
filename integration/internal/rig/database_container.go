package rig

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"strings"

	"github.com/ory/dockertest/v3"
	"github.com/ory/dockertest/v3/docker"
)

// databaseContainer runs a server in Docker. It replaces the image's entry point,
// so any image will do that has sh, the user nobody, and the programs on PATH.
type databaseContainer struct {
	dockerContainer
	spec    *databaseSpec
	created bool
}

func newDatabaseContainer(pool *dockertest.Pool, image string, spec *databaseSpec) runner {
	return &databaseContainer{dockerContainer: newDockerContainer(pool, image), spec: spec}
}

func (c *databaseContainer) create(s site) error {
	if err := c.pull(); err != nil {
		return fmt.Errorf("pull %s: %w", c.image, err)
	}
	s.dir = "/ackq"
	config := &docker.Config{Image: c.image, User: "65534:65534", Labels: map[string]string{"ackq-test": ""}, StopSignal: ignoredSignal}
	host := &docker.HostConfig{}
	if c.spec.behind != "" {
		host.NetworkMode = "host" // the server behind it is on the host's loopback
	} else {
		port := docker.Port(s.port + "/tcp")
		config.ExposedPorts = map[docker.Port]struct{}{port: {}}
		host.PortBindings = map[docker.Port][]docker.PortBinding{port: {{HostIP: s.host, HostPort: s.port}}}
		s.host = "0.0.0.0" // inside the container
	}
	plan := c.spec.plan(s)
	config.Entrypoint = []string{"sh", "-c", plan.script(s.dir)}
	if _, err := c.pool.Client.CreateContainer(docker.CreateContainerOptions{Name: c.name, Config: config, HostConfig: host}); err != nil {
		return fmt.Errorf("create a container of %s: %w", c.image, err)
	}
	c.created = true
	files, err := plan.archive(s.dir)
	if err != nil {
		return err
	}
	return c.pool.Client.UploadToContainer(c.name, docker.UploadToContainerOptions{Path: "/", InputStream: files})
}

// script runs at every start. It ends in exec, so that the crash signal reaches the server.
func (p plan) script(dir string) string {
	script := "set -e; cd " + dir + "; "
	if p.init != nil {
		script += "if [ ! -e initialized ]; then " + shellWords(p.init) + "; : >initialized; fi; "
	}
	return script + "exec " + shellWords(p.serve)
}

func shellWords(words []string) string {
	quoted := make([]string, len(words))
	for i, word := range words {
		quoted[i] = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
	}
	return strings.Join(quoted, " ")
}

// archive returns dir and the plan's files as a tar file. The modes suit any owner.
func (p plan) archive(dir string) (*bytes.Buffer, error) {
	var out bytes.Buffer
	w, dir := tar.NewWriter(&out), strings.TrimPrefix(dir, "/")+"/"
	err := w.WriteHeader(&tar.Header{Typeflag: tar.TypeDir, Name: dir, Mode: 0o777})
	for name, content := range p.files {
		headerErr := w.WriteHeader(&tar.Header{Name: dir + name, Mode: 0o644, Size: int64(len(content))})
		_, writeErr := w.Write([]byte(content))
		err = errors.Join(err, headerErr, writeErr)
	}
	return &out, errors.Join(err, w.Close())
}

func (c *databaseContainer) start() error {
	if err := c.pool.Client.StartContainer(c.name, nil); err != nil {
		return err
	}
	return c.expire()
}

func (c *databaseContainer) crash() error { return c.endWith(docker.Signal(c.spec.crashSignal)) }

func (c *databaseContainer) remove() error {
	if !c.created {
		return nil
	}
	return c.stop()
}
