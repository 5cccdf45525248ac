package rig

import (
	"crypto/tls"
	"fmt"
	"net/netip"
)

const streamConf = `stream.listeners.tcp.1 = 5552
stream.listeners.ssl.1 = 5551
stream.advertised_host = %v
stream.advertised_port = %d
stream.advertised_tls_host = %v
stream.advertised_tls_port = %d
ssl_options.cacertfile = ` + configDir + `/ca.pem
ssl_options.certfile = ` + configDir + `/server.pem
ssl_options.keyfile = ` + configDir + `/server.key
`

// Advertised is where a node tells stream clients to find it. Those that use TLS are told an address of their own.
type Advertised struct{ Plain, TLS netip.AddrPort }

// A streamPlugin is the settings of that plugin on one Node.
type streamPlugin struct {
	advertised    Advertised
	certs         *certificates
	port, tlsPort string // on the host
}

// StartStreamCluster is StartCluster with the stream plugin. It starts a node for each of advertised.
func StartStreamCluster(advertised []Advertised, erlangArgs ...string) (*Cluster, error) {
	certs, err := newCertificates()
	if err != nil {
		return nil, err
	}
	var plugins []*streamPlugin
	for _, a := range advertised {
		plugins = append(plugins, &streamPlugin{advertised: a, certs: certs})
	}
	return startCluster(plugins, erlangArgs)
}

func (p *streamPlugin) files() map[string][]byte {
	plain, secure := p.advertised.Plain, p.advertised.TLS
	return map[string][]byte{
		"conf.d/30-streams.conf": fmt.Appendf(nil, streamConf, plain.Addr(), plain.Port(), secure.Addr(), secure.Port()),
		"enabled_plugins":        []byte("[rabbitmq_stream].\n"),
		"ca.pem":                 p.certs.caPEM,
		"server.pem":             p.certs.serverPEM,
		"server.key":             p.certs.serverKeyPEM,
	}
}

// StreamAddr returns where a node of StartStreamCluster takes stream connections, as guest.
func (n *Node) StreamAddr() string { return "127.0.0.1:" + n.streams.port }

// StreamTLSAddr is StreamAddr for TLS.
func (n *Node) StreamTLSAddr() string { return "127.0.0.1:" + n.streams.tlsPort }

// StreamTLS returns settings that trust every node of StartStreamCluster.
func (cl *Cluster) StreamTLS() *tls.Config { return cl.Nodes[0].streams.certs.clientConfig() }

// Streams runs a command of rabbitmq-streams on the node.
func (n *Node) Streams(args ...string) (string, error) {
	return n.Ctl(append([]string{"--script-name", "rabbitmq-streams"}, args...)...)
}
