package console

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"strings"
)

const (
	contentPolicy = "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; connect-src 'self'; " +
		"form-action 'self'; base-uri 'none'; frame-ancestors 'none'"

	maxForm = maxUpload + 4*maxEditable
)

type handler func(*request) error

// routes goes by the last part of the path, and every link is relative. So the Console need not know its prefix.
func (c *Console) routes() http.Handler {
	online, stored, change := c.needsBroker, c.needsOutbox, c.needsPermission
	table := map[string]handler{
		"GET ":          online(c.overviewPage),
		"GET queue":     online(c.queuePage),
		"GET workers":   online(c.workersPage),
		"GET letters":   online(c.lettersPage),
		"GET letter":    online(c.letterPage),
		"GET export":    c.export,
		"GET download":  c.download,
		"GET outbox":    stored(c.outboxPage),
		"GET scheduled": stored(c.scheduledPage),
		"GET activity":  c.activityPage,
		"GET job":       c.jobPage,
		"POST reread":   online(c.reread),

		"GET confirm": change(online(c.confirmPage)),
		"GET edit":    change(online(c.editPage)),
		"GET retire":  change(online(c.retirePage)),
		"GET cancel":  change(stored(c.cancelPage)),
		"POST replay": change(online(c.replay)),
		"POST delete": change(online(c.delete)),
		"POST edit":   change(c.edit), // it shows any failure in its form, so that the edit is not lost
		"POST pause":  change(online(c.pause)),
		"POST resume": change(online(c.resume)),
		"POST retry":  change(online(c.sendRetries)),
		"POST retire": change(online(c.retire)),
		"POST cancel": change(stored(c.cancel)),
		"POST stop":   change(c.stop),

		"GET outbox-discard":  change(stored(c.discardPage)),
		"POST outbox-discard": change(stored(c.discard)),
		"POST outbox-retry":   change(stored(c.retryUndeliverable)),
	}
	origins := http.NewCrossOriginProtection()
	return http.HandlerFunc(func(w http.ResponseWriter, in *http.Request) {
		r := &request{Request: in, w: w, route: in.URL.Path[strings.LastIndex(in.URL.Path, "/")+1:]}
		setHeaders(w.Header())
		if c.pages.serveAsset(r) {
			return
		}
		err := c.admit(r, origins)
		if err == nil {
			err = find(table, r)(r)
		}
		if err != nil {
			c.showProblem(r, err)
		}
	})
}

func setHeaders(h http.Header) {
	h.Set("Content-Security-Policy", contentPolicy)
	h.Set("X-Content-Type-Options", "nosniff")
	h.Set("Referrer-Policy", "same-origin")
	h.Set("Cross-Origin-Resource-Policy", "same-origin")
	h.Set("Cache-Control", "no-store")
}

func find(table map[string]handler, r *request) handler {
	if h := table[strings.Replace(r.Method, http.MethodHead, http.MethodGet, 1)+" "+r.route]; h != nil {
		return h
	}
	return func(r *request) error {
		for _, method := range []string{http.MethodGet, http.MethodPost} {
			if table[method+" "+r.route] != nil {
				r.w.Header().Add("Allow", method)
			}
		}
		if r.w.Header().Get("Allow") != "" {
			return &problem{http.StatusMethodNotAllowed, "This address is not a page", "Use the buttons of the console to make a change."}
		}
		return &problem{http.StatusNotFound, "There is no such page", "Check the address. That of the console itself ends in a slash."}
	}
}

// admit checks where r comes from, asks who has sent it, and reads its form.
func (c *Console) admit(r *request, origins *http.CrossOriginProtection) error {
	if err := origins.Check(r.Request); err != nil {
		c.cfg.Logger.Warn("ackq: the console refused a request from another site", "action", r.route, "remote", r.RemoteAddr)
		return &problem{http.StatusForbidden, "This request came from another site", "Nothing was changed. Open the console itself, and try again."}
	} else if c.tasks.stopping.Err() != nil {
		return errClosed
	}
	r.Body = http.MaxBytesReader(r.w, r.Body, maxForm)
	if c.cfg.Allow != nil {
		r.operator, r.mayChange = c.cfg.Allow(r.Request)
	}
	err := r.ParseForm()
	if err == nil && r.mayChange && r.route == "edit" && r.Method == http.MethodPost {
		err = r.ParseMultipartForm(maxForm)
	}
	if errors.As(err, new(*http.MaxBytesError)) {
		return &problem{http.StatusRequestEntityTooLarge, "The form is too large", fmt.Sprintf("Nothing was changed. A new body can have up to %s.", size(maxUpload))}
	} else if err != nil {
		return badRequest("The address or the form cannot be read: %v.", err)
	}
	return nil
}

func (c *Console) needsPermission(next handler) handler {
	return func(r *request) error {
		if r.mayChange {
			return next(r)
		} else if r.Method == http.MethodPost {
			c.cfg.Logger.Warn("ackq: the console refused a change", "action", r.route, "operator", r.operator, "remote", r.RemoteAddr)
		}
		return &problem{http.StatusForbidden, "This console is read-only for you", "Nothing was changed. Its owner decides who may make changes."}
	}
}

func (c *Console) needsOutbox(next handler) handler {
	return func(r *request) error {
		if c.outbox == nil {
			return &problem{http.StatusNotFound, "This console has no database", "The outbox and its scheduled messages are shown with --database, or with Config.Outbox."}
		}
		return next(r)
	}
}

// needsBroker also explains a failure that was caused by an outage which began meanwhile.
func (c *Console) needsBroker(next handler) handler {
	return func(r *request) (err error) {
		if c.conn.Status().Connected {
			if err = next(r); err == nil || c.conn.Status().Connected {
				return err
			}
		}
		return c.outage()
	}
}

func (c *Console) outage() *problem {
	cause := cmp.Or(c.conn.Status().Err, errors.New("the connection is closed"))
	return &problem{http.StatusServiceUnavailable, "The broker is not reachable", "The console keeps trying to connect. The last error: " + cause.Error()}
}
