package roles

import (
	"context"
	"net/http"
	"net/http/httptest"

	"github.com/ackq/ackq/console"
	"github.com/ackq/ackq/integration/campaign/work"
)

// runConsole serves the web console on loopback, and reports its URL.
func (p *process) runConsole(ctx context.Context) error {
	conn, err := p.dialer().Dial(ctx, p.URLs...)
	if err != nil {
		return err
	}
	defer conn.Close()
	cfg := console.Config{Allow: func(*http.Request) (string, bool) { return "campaign", true }}
	for _, lane := range work.Lanes {
		cfg.Queues = append(cfg.Queues, lane.Source())
	}
	pages, err := console.New(conn, cfg)
	if err != nil {
		return err
	}
	defer pages.Close()
	server := httptest.NewServer(pages)
	defer server.Close()
	work.Report{Console: server.URL + "/"}.Send()
	<-ctx.Done()
	return nil
}
