package link

import (
	"errors"
	"net"
	"os"
	"slices"
	"testing"
	"time"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type recordingConn struct {
	net.Conn
	writes []string
}

func (c *recordingConn) Write(p []byte) (int, error) {
	c.writes = append(c.writes, string(p))
	return len(p), nil
}

func TestACorkMergesWrites(t *testing.T) {
	conn := new(recordingConn)
	s := newSocket(conn, conn)
	write := func(text string) { _, _ = s.Write([]byte(text)) }
	write("a")
	s.cork()
	write("b")
	s.cork()
	write("c")
	s.uncork()
	write("d")
	s.uncork()
	write("e")
	if want := []string{"a", "bc", "d", "e"}; !slices.Equal(conn.writes, want) {
		t.Errorf("wrote %q, want %q", conn.writes, want)
	}
}

// amqp091-go's reader stops reading while it waits to answer a channel's close.
func TestSilenceFreesAWriteWhileNobodyReads(t *testing.T) {
	conn, peer := net.Pipe()
	defer time.AfterFunc(10*time.Second, func() { _ = peer.Close() }).Stop()
	s := newSocket(conn, conn)
	s.setIdleTimeout(10 * time.Millisecond)
	if _, err := s.Write([]byte("stuck")); err == nil || !errors.Is(s.err(), os.ErrDeadlineExceeded) {
		t.Errorf("the write ended with %v, and the socket with %v", err, s.err())
	}
}
