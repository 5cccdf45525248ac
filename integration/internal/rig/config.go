package rig

import (
	"archive/tar"
	"bytes"
	"fmt"
	"io"
	"time"
)

const (
	configDir = "/etc/rabbitmq"

	channelTick     = 500 * time.Millisecond // RabbitMQ's default is 1 minute
	deadLetterRetry = 4 * time.Second        // and this one's is 3 minutes
)

// Images differ in where they look for these by default.
var brokerEnv = []string{
	"RABBITMQ_ADVANCED_CONFIG_FILE=" + configDir + "/advanced.config",
	"RABBITMQ_ENABLED_PLUGINS_FILE=" + configDir + "/enabled_plugins",
}

const tlsConf = `listeners.ssl.default = 5671
stream.listeners.ssl.1 = 5551
ssl_options.cacertfile = ` + configDir + `/ca.pem
ssl_options.certfile = ` + configDir + `/server.pem
ssl_options.keyfile = ` + configDir + `/server.key
ssl_options.verify = verify_peer
ssl_options.fail_if_no_peer_cert = true
ssl_cert_login_from = common_name
auth_mechanisms.1 = PLAIN
auth_mechanisms.2 = AMQPLAIN
auth_mechanisms.3 = EXTERNAL
`

const advancedConf = `[{rabbit, [
  {channel_tick_interval, %d},
  {dead_letter_worker_publisher_confirm_timeout, %d}
]}%s].
`

// brokerFiles returns a tar archive of what goes into a container's configDir.
func brokerFiles(certs *certificates) (io.Reader, error) {
	return archive(map[string][]byte{
		"conf.d/20-ackq.conf": []byte(tlsConf + authBackends),
		"advanced.config":     advanced(),
		"enabled_plugins":     []byte("[rabbitmq_auth_backend_oauth2, rabbitmq_auth_mechanism_ssl, rabbitmq_management, rabbitmq_stream].\n"),
		"ca.pem":              certs.caPEM,
		"server.pem":          certs.serverPEM,
		"server.key":          certs.serverKeyPEM,
	})
}

func advanced() []byte {
	return fmt.Appendf(nil, advancedConf, channelTick.Milliseconds(), deadLetterRetry.Milliseconds(), oauthSettings())
}

func archive(files map[string][]byte) (io.Reader, error) {
	var packed bytes.Buffer
	w := tar.NewWriter(&packed)
	for name, content := range files {
		// Readable by all, because the official image does not run the broker as root.
		header := &tar.Header{Name: name, Mode: 0o644, Size: int64(len(content)), ModTime: time.Now()}
		if err := w.WriteHeader(header); err != nil {
			return nil, err
		}
		if _, err := w.Write(content); err != nil {
			return nil, err
		}
	}
	return &packed, w.Close()
}
