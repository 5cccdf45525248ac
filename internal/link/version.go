package link

import "fmt"

// AtLeast reports whether the node says that it is RabbitMQ major.minor or later.
// An upgrade can change that from one Session to the next.
func (s *Session) AtLeast(major, minor int) bool {
	version, _ := s.conn.Properties["version"].(string)
	var haveMajor, haveMinor int
	_, _ = fmt.Sscanf(version, "%d.%d", &haveMajor, &haveMinor)
	return haveMajor > major || haveMajor == major && haveMinor >= minor
}

// Vhost returns the name of the connection's virtual host.
func (s *Session) Vhost() string { return s.conn.Config.Vhost }
