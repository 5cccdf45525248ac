package rig

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"strconv"
	"sync"
	"time"

	"github.com/ory/dockertest/v3/docker"
	amqp "github.com/rabbitmq/amqp091-go"
)

const (
	defaultImage = "rabbitmq:4"
	pingTimeout  = 10 * time.Second
	bootTimeout  = 3 * time.Minute
)

var errNoDocker = errors.New("no Docker engine")

// container is a RabbitMQ node in Docker. It has every capability.
type container struct {
	rabbitmqctl
	dockerContainer
	amqpPort, tlsPort string
	streamPort        string
	streamTLSPort     string
	managementPort    string
	certs             *certificates
	addCertUser       func() error
}

// Capabilities are found at run time, so without this check a wrong signature would only skip tests.
var _ interface {
	backend
	controller
	crasher
	alarmer
	tlsServer
	streamServer
	managed
	oauthServer
	fastTimeouts
	fastDeadLetters
} = (*container)(nil)

func startContainer(image string) (backend, error) {
	pool, err := connectDocker()
	if err != nil {
		return nil, fmt.Errorf("%w: %w", errNoDocker, err)
	}
	c := &container{dockerContainer: newDockerContainer(pool, cmp.Or(image, defaultImage))}
	c.rabbitmqctl = c.execCtl
	c.addCertUser = sync.OnceValue(func() error {
		if _, err := c.ctl("add_user", certUser, randomSuffix()); err != nil {
			return err
		}
		_, err := c.ctl("set_permissions", "-p", "/", certUser, ".*", ".*", ".*")
		return err
	})
	if err := c.create(); err != nil {
		return nil, fmt.Errorf("create %v: %w", c, err)
	}
	if err := c.configure(); err != nil {
		return nil, errors.Join(fmt.Errorf("configure %v: %w", c, err), c.stop())
	}
	if err := c.start(); err != nil {
		return nil, errors.Join(fmt.Errorf("start %v: %w", c, err), c.stop())
	}
	return c, nil
}

func (c *container) String() string { return "a container of " + c.image }

func (c *container) url() string { return "amqp://guest:guest@127.0.0.1:" + c.amqpPort + "/" }

func (c *container) secureURL() string { return "amqps://guest:guest@127.0.0.1:" + c.tlsPort + "/" }

func (c *container) streamURL() string {
	return "rabbitmq-stream://guest:guest@127.0.0.1:" + c.streamPort + "/"
}

func (c *container) managementURL() string { return "http://127.0.0.1:" + c.managementPort }

func (c *container) tls() (TLS, error) {
	return TLS{
		URL:         c.secureURL(),
		ExternalURL: "amqps://127.0.0.1:" + c.tlsPort + "/?auth_mechanism=external",
		StreamURL:   "rabbitmq-stream+tls://guest:guest@127.0.0.1:" + c.streamTLSPort + "/",
		User:        certUser,
		Config:      c.certs.clientConfig(),
	}, c.addCertUser()
}

func (*container) channelTick() time.Duration     { return channelTick }
func (*container) deadLetterRetry() time.Duration { return deadLetterRetry }

// create does not use Pool.Run, which would start the broker before its files are in place.
func (c *container) create() error {
	if err := c.pull(); err != nil {
		return err
	}
	ports, err := freePorts(5)
	if err != nil {
		return err
	}
	c.amqpPort, c.tlsPort, c.streamPort, c.managementPort, c.streamTLSPort = ports[0], ports[1], ports[2], ports[3], ports[4]
	_, err = c.pool.Client.CreateContainer(docker.CreateContainerOptions{
		Name: c.name,
		Config: &docker.Config{
			Image:        c.image,
			Hostname:     "rabbit",
			Env:          brokerEnv,
			Labels:       map[string]string{"ackq-test": ""},
			ExposedPorts: map[docker.Port]struct{}{"5672/tcp": {}, "5671/tcp": {}, "5552/tcp": {}, "5551/tcp": {}, "15672/tcp": {}},
			StopSignal:   ignoredSignal,
		},
		HostConfig: &docker.HostConfig{PortBindings: map[docker.Port][]docker.PortBinding{
			"5672/tcp":  {{HostIP: "127.0.0.1", HostPort: c.amqpPort}},
			"5671/tcp":  {{HostIP: "127.0.0.1", HostPort: c.tlsPort}},
			"5552/tcp":  {{HostIP: "127.0.0.1", HostPort: c.streamPort}},
			"5551/tcp":  {{HostIP: "127.0.0.1", HostPort: c.streamTLSPort}},
			"15672/tcp": {{HostIP: "127.0.0.1", HostPort: c.managementPort}},
		}},
	})
	return err
}

// configure copies files in, since a mount depends on what the engine can see of this host.
func (c *container) configure() (err error) {
	if c.certs, err = newCertificates(); err != nil {
		return err
	}
	files, err := brokerFiles(c.certs)
	if err != nil {
		return err
	}
	return c.pool.Client.UploadToContainer(c.name, docker.UploadToContainerOptions{Path: configDir, InputStream: files})
}

func (c *container) start() error {
	if c.running() {
		return nil
	}
	if err := c.pool.Client.StartContainer(c.name, nil); err != nil {
		return err
	}
	if err := c.awaitListeners(); err != nil {
		return fmt.Errorf("%w; its log ends:\n%s", err, c.logTail())
	}
	return c.expire()
}

// awaitListeners needs whole handshakes: Docker accepts on a published port before the broker does.
func (c *container) awaitListeners() error {
	deadline := time.Now().Add(bootTimeout)
	for _, url := range []string{c.url(), c.secureURL()} {
		for {
			conn, err := amqp.DialTLS(url, c.certs.clientConfig())
			if err == nil {
				closeConn(conn)
				break
			}
			if !c.running() || time.Now().After(deadline) {
				return fmt.Errorf("the broker did not come up: %w", err)
			}
			time.Sleep(100 * time.Millisecond)
		}
	}
	return nil
}

func (c *container) kill() error {
	// RabbitMQ saves its list of quorum queues only every 500 ms, and on 4.2 a queue
	// that is missing from it never gets a leader again. Messages and acks are not synced.
	if _, err := c.ctl("eval", "[dets:sync(T) || T <- dets:all(), T =:= ra_directory_reverse]."); err != nil {
		return err
	}
	return c.endWith(docker.SIGKILL)
}

func (c *container) execCtl(ctx context.Context, args []string) (string, error) {
	exec, err := c.pool.Client.CreateExec(docker.CreateExecOptions{
		Context: ctx, Container: c.name, Cmd: append([]string{"rabbitmqctl"}, args...),
		AttachStdout: true, AttachStderr: true,
	})
	if err != nil {
		return "", err
	}
	var out bytes.Buffer
	err = c.pool.Client.StartExec(exec.ID, docker.StartExecOptions{Context: ctx, OutputStream: &out, ErrorStream: &out})
	if err != nil {
		return "", err
	}
	result, err := c.pool.Client.InspectExec(exec.ID)
	if err == nil && result.ExitCode != 0 {
		err = fmt.Errorf("exit status %d", result.ExitCode)
	}
	return out.String(), err
}

// freePorts picks host ports, because those that Docker picks change at every
// start. They lie below the ephemeral range, where no outgoing connection can
// take one while the broker is down.
func freePorts(n int) ([]string, error) {
	var ports []string
	var held []net.Listener
	for range 100 {
		port := strconv.Itoa(10000 + rand.IntN(15000))
		if l, err := net.Listen("tcp", "127.0.0.1:"+port); err == nil {
			ports, held = append(ports, port), append(held, l)
		}
		if len(ports) == n {
			break
		}
	}
	for _, l := range held {
		_ = l.Close()
	}
	if len(ports) < n {
		return nil, errors.New("found no free port on 127.0.0.1")
	}
	return ports, nil
}
