package rig

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"strings"
	"time"

	"github.com/ory/dockertest/v3"
	"github.com/ory/dockertest/v3/docker"
	amqp "github.com/rabbitmq/amqp091-go"
	"golang.org/x/sync/errgroup"
)

// A Cluster is RabbitMQ nodes in Docker. Clients reach them on one network and
// they reach each other on another, so that they can be split but still answer.
type Cluster struct {
	Nodes []*Node

	pool    *dockertest.Pool
	network string
}

// A Node is one member of a Cluster.
type Node struct {
	// Name is as the broker gives it, such as "rabbit@node0".
	Name string

	c       *container
	network string
	ip      string
	streams *streamPlugin // nil without it
}

// StartCluster starts that many nodes of the image in ACKQ_TEST_IMAGE, and
// returns once they have all joined. erlangArgs go to each node's Erlang runtime.
func StartCluster(nodes int, erlangArgs ...string) (*Cluster, error) {
	return startCluster(make([]*streamPlugin, nodes), erlangArgs)
}

// startCluster starts a node for each of plugins. One that is nil runs no plugin.
func startCluster(plugins []*streamPlugin, erlangArgs []string) (_ *Cluster, err error) {
	nodes := len(plugins)
	pool, err := connectDocker()
	if err != nil {
		return nil, fmt.Errorf("%w: %w", errNoDocker, err)
	}
	cl := &Cluster{pool: pool, network: "ackq-test-" + randomSuffix()}
	subnet := fmt.Sprintf("10.%d.%d", 200+rand.IntN(50), rand.IntN(256))
	_, err = pool.Client.CreateNetwork(docker.CreateNetworkOptions{
		Name: cl.network, Labels: map[string]string{"ackq-test": ""},
		IPAM: &docker.IPAMOptions{Config: []docker.IPAMConfig{{Subnet: subnet + ".0/24"}}},
	})
	if err != nil {
		return nil, fmt.Errorf("create a network: %w", err)
	}
	defer func() {
		if err != nil {
			err = errors.Join(err, cl.Stop())
		}
	}()
	ports, err := freePorts(3 * nodes)
	if err != nil {
		return nil, err
	}
	var hosts []string
	conf := "cluster_formation.peer_discovery_backend = classic_config\ncluster_partition_handling = pause_minority\n"
	for i := range nodes {
		hosts = append(hosts, fmt.Sprintf("node%d:%s.%d", i, subnet, 10+i))
		conf += fmt.Sprintf("cluster_formation.classic_config.nodes.%d = rabbit@node%d\n", i+1, i)
	}
	for i, host := range hosts {
		name, ip, _ := strings.Cut(host, ":")
		c := &container{amqpPort: ports[i]}
		c.pool, c.image, c.name = pool, cmp.Or(os.Getenv("ACKQ_TEST_IMAGE"), defaultImage), cl.network+"-"+name
		c.rabbitmqctl = c.execCtl
		n := &Node{Name: "rabbit@" + name, c: c, network: cl.network, ip: ip, streams: plugins[i]}
		if n.streams != nil {
			n.streams.port, n.streams.tlsPort = ports[nodes+i], ports[2*nodes+i]
		}
		if err := n.create(hosts, erlangArgs); err != nil {
			return nil, fmt.Errorf("create %s: %w", n.Name, err)
		}
		cl.Nodes = append(cl.Nodes, n)
		if err := errors.Join(n.configure(conf), n.Rejoin()); err != nil {
			return nil, fmt.Errorf("configure %s: %w", n.Name, err)
		}
	}
	var boot errgroup.Group
	for _, n := range cl.Nodes {
		boot.Go(n.Start)
	}
	if err := boot.Wait(); err != nil {
		return nil, err
	}
	_, err = cl.Nodes[0].Ctl("await_online_nodes", fmt.Sprint(nodes))
	return cl, err
}

// Stop removes the nodes and their network.
func (cl *Cluster) Stop() (err error) {
	for _, n := range cl.Nodes {
		err = errors.Join(err, n.c.stop())
	}
	defer cl.pool.Client.HTTPClient.CloseIdleConnections()
	return errors.Join(err, cl.pool.Client.RemoveNetwork(cl.network))
}

func (n *Node) create(hosts, erlangArgs []string) error {
	if err := n.c.pull(); err != nil {
		return err
	}
	// Idle schedulers spin by default, and here the nodes share a few cores.
	const erlang = "-setcookie ackq-test +sbwt none +sbwtdcpu none +sbwtdio none"
	server := strings.Join(append([]string{erlang}, erlangArgs...), " ")
	hostPorts := map[docker.Port]string{"5672/tcp": n.c.amqpPort}
	if n.streams != nil {
		hostPorts["5552/tcp"], hostPorts["5551/tcp"] = n.streams.port, n.streams.tlsPort
	}
	exposed, bindings := map[docker.Port]struct{}{}, map[docker.Port][]docker.PortBinding{}
	for port, hostPort := range hostPorts {
		exposed[port], bindings[port] = struct{}{}, []docker.PortBinding{{HostIP: "127.0.0.1", HostPort: hostPort}}
	}
	_, err := n.c.pool.Client.CreateContainer(docker.CreateContainerOptions{
		Name: n.c.name,
		Config: &docker.Config{
			Image: n.c.image, Labels: map[string]string{"ackq-test": ""}, ExposedPorts: exposed,
			Env: append([]string{"RABBITMQ_NODENAME=" + n.Name, "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS=" + server, "RABBITMQ_CTL_ERL_ARGS=" + erlang}, brokerEnv...),
		},
		HostConfig: &docker.HostConfig{ExtraHosts: hosts, PortBindings: bindings},
	})
	return err
}

func (n *Node) configure(conf string) error {
	contents := map[string][]byte{"conf.d/20-ackq.conf": []byte(conf), "advanced.config": advanced(), "enabled_plugins": []byte("[].\n")}
	if n.streams != nil {
		maps.Copy(contents, n.streams.files())
	}
	files, err := archive(contents)
	if err != nil {
		return err
	}
	return n.c.pool.Client.UploadToContainer(n.c.name, docker.UploadToContainerOptions{Path: configDir, InputStream: files})
}

// Addr returns where the node takes AMQP connections, as guest.
func (n *Node) Addr() string { return "127.0.0.1:" + n.c.amqpPort }

// Ctl runs rabbitmqctl on the node.
func (n *Node) Ctl(args ...string) (string, error) { return n.c.ctl(args...) }

// Start starts the node, and returns once it takes connections.
func (n *Node) Start() error {
	if err := n.c.pool.Client.StartContainer(n.c.name, nil); err != nil {
		return err
	}
	for deadline := time.Now().Add(bootTimeout); ; time.Sleep(200 * time.Millisecond) {
		conn, err := amqp.Dial(n.c.url())
		if err == nil {
			closeConn(conn)
			return nil
		}
		if !n.c.running() || time.Now().After(deadline) {
			return fmt.Errorf("%s did not come up: %w; its log ends:\n%s", n.Name, err, n.c.logTail())
		}
	}
}

// Kill ends the node as kill -9 does.
func (n *Node) Kill() error { return n.c.kill() }

// Shutdown stops the node gracefully.
func (n *Node) Shutdown() error {
	_, stopErr := n.Ctl("stop") // it can fail if the container ends first
	if !poll(func() bool { return !n.c.running() }) {
		return errors.Join(fmt.Errorf("%s did not stop", n.Name), stopErr)
	}
	return nil
}

// Pause freezes the node, with its connections open, until Resume.
func (n *Node) Pause() error { return n.c.pool.Client.PauseContainer(n.c.name) }

// Resume undoes Pause.
func (n *Node) Resume() error { return n.c.pool.Client.UnpauseContainer(n.c.name) }

// Isolate cuts the node off from the others, but not from clients, until Rejoin.
func (n *Node) Isolate() error {
	return n.c.pool.Client.DisconnectNetwork(n.network, docker.NetworkConnectionOptions{Container: n.c.name})
}

// Rejoin undoes Isolate.
func (n *Node) Rejoin() error {
	return n.c.pool.Client.ConnectNetwork(n.network, docker.NetworkConnectionOptions{
		Container: n.c.name, EndpointConfig: &docker.EndpointConfig{IPAMConfig: &docker.EndpointIPAMConfig{IPv4Address: n.ip}},
	})
}

// Alarm raises a memory alarm, which blocks publishers on every node.
func (n *Node) Alarm() (clearAlarm func() error, err error) { return n.c.raiseAlarm() }

// DiskAlarm is Alarm for low disk space.
func (n *Node) DiskAlarm() (clearAlarm func() error, err error) { return n.c.raise(diskLimit) }
