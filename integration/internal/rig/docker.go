package rig

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/ory/dockertest/v3"
	"github.com/ory/dockertest/v3/docker"
)

const (
	// A test binary that panics never removes its containers, so Docker ends them after this long.
	containerLifetime = time.Hour
	// ignoredSignal is every container's stop signal, because expire sends that at once.
	ignoredSignal = "SIGWINCH"
)

// dockerContainer is what the containers of brokers and of databases have in common.
type dockerContainer struct {
	pool        *dockertest.Pool
	image, name string
}

func newDockerContainer(pool *dockertest.Pool, image string) dockerContainer {
	return dockerContainer{pool: pool, image: image, name: "ackq-test-" + randomSuffix()}
}

func connectDocker() (*dockertest.Pool, error) {
	pool, err := dockertest.NewPool("")
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(context.Background(), pingTimeout)
	defer cancel()
	return pool, pool.Client.PingWithContext(ctx)
}

func (c *dockerContainer) pull() error {
	if _, err := c.pool.Client.InspectImage(c.image); err == nil {
		return nil
	}
	repository, tag := docker.ParseRepositoryTag(c.image)
	return c.pool.Client.PullImage(docker.PullImageOptions{Repository: repository, Tag: cmp.Or(tag, "latest")}, docker.AuthConfiguration{})
}

func (c *dockerContainer) stop() error {
	defer c.pool.Client.HTTPClient.CloseIdleConnections()
	return c.pool.Client.RemoveContainer(docker.RemoveContainerOptions{ID: c.name, Force: true, RemoveVolumes: true})
}

func (c *dockerContainer) running() bool {
	info, err := c.pool.Client.InspectContainer(c.name)
	return err == nil && info.State.Running
}

func (c *dockerContainer) logTail() string {
	var out bytes.Buffer
	_ = c.pool.Client.Logs(docker.LogsOptions{
		Container: c.name, Tail: "40", Stdout: true, Stderr: true, OutputStream: &out, ErrorStream: &out,
	})
	return out.String()
}

// expire has Docker end the running container after containerLifetime.
func (c *dockerContainer) expire() error {
	resource, ok := c.pool.ContainerByName(c.name)
	if !ok {
		return errors.New("the container is gone")
	}
	return resource.Expire(uint(containerLifetime.Seconds()))
}

// endWith sends a signal, and waits until the container has ended.
func (c *dockerContainer) endWith(signal docker.Signal) error {
	if err := c.pool.Client.KillContainer(docker.KillContainerOptions{ID: c.name, Signal: signal}); err != nil {
		return err
	}
	_, err := c.pool.Client.WaitContainer(c.name)
	return err
}
