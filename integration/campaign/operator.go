package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"html"
	"io"
	"net/http"
	"regexp"
	"strings"
	"sync/atomic"
	"time"

	"github.com/ackq/ackq/dlx"
	"github.com/ackq/ackq/integration/campaign/work"
)

var (
	exportLink = regexp.MustCompile(`href="\./export(\?[^"#]*)`)
	readingEnd = regexp.MustCompile(`Read again`)
	jobEnd     = regexp.MustCompile(`data-state="(done|failed|stopped)"`)
)

// An operator keeps going through the dead letters in the web console. It mends their cause, and replays them.
type operator struct {
	settings work.Settings
	ledger   *ledger
	url      atomic.Pointer[string] // the console's, which changes at each start
	replays  atomic.Int64           // that were started
}

func (o *operator) run(ctx context.Context) {
	for round := 0; ctx.Err() == nil; round++ {
		lanes := work.PoisonLanes
		if round%10 == 9 { // the others should have no dead letters
			lanes = work.Lanes
		}
		for _, lane := range lanes {
			_ = o.replay(ctx, lane.Source()) // a fault can make it fail; the letters must then still be there
			time.Sleep(2 * time.Second)      // each reading makes the broker create and delete a quorum queue
		}
	}
}

func (o *operator) replay(ctx context.Context, source string) error {
	ctx, cancel := context.WithTimeout(ctx, 20*time.Second)
	defer cancel()
	console := o.url.Load()
	if console == nil {
		return errors.New("the console has not started")
	}
	list, err := submit(ctx, *console+"reread?queue="+source, readingEnd)
	link := exportLink.FindStringSubmatch(list)
	if err != nil || link == nil {
		return err
	}
	selection := html.UnescapeString(link[1])
	export, _, err := request(ctx, http.MethodGet, *console+"export"+selection)
	if err != nil {
		return err
	}
	count := 0
	for line := range strings.Lines(export) {
		if err := o.mend(line); err != nil {
			return err
		}
		count++
	}
	o.replays.Add(1)
	_, err = submit(ctx, fmt.Sprintf("%sreplay%s&count=%d", *console, selection, count), jobEnd)
	return err
}

func (o *operator) mend(line string) error {
	var letter dlx.Letter
	if err := json.Unmarshal([]byte(line), &letter); err != nil || letter.ID == "" { // a probe has no ID
		return err
	}
	m, err := work.Parse(letter.ID)
	if err != nil {
		return err
	}
	o.ledger.recordDeadLetter(m)
	return o.settings.Mend(m)
}

// submit posts a form, and reloads the page that it leads to until that matches.
func submit(ctx context.Context, url string, done *regexp.Regexp) (page string, err error) {
	page, url, err = request(ctx, http.MethodPost, url)
	for err == nil && !done.MatchString(page) {
		time.Sleep(300 * time.Millisecond)
		page, url, err = request(ctx, http.MethodGet, url)
	}
	return page, err
}

// request returns a page, and its URL after redirects.
func request(ctx context.Context, method, url string) (page, at string, _ error) {
	req, err := http.NewRequestWithContext(ctx, method, url, nil)
	if err != nil {
		return "", "", err
	}
	response, err := http.DefaultClient.Do(req)
	if err != nil {
		return "", "", err
	}
	defer func() { _ = response.Body.Close() }()
	body, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = errors.New(response.Status)
	}
	return string(body), response.Request.URL.String(), err
}
