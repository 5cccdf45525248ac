package console

import (
	"context"
	"maps"
	"net/http"
	"net/url"
	"time"
)

// brokerTimeout bounds what a page asks of the broker or the database.
const brokerTimeout = 10 * time.Second

// A request is one request, and who has sent it.
type request struct {
	*http.Request
	w         http.ResponseWriter
	route     string
	operator  string
	mayChange bool
}

// timeout returns the context for what a page asks of the broker or the database.
func (r *request) timeout() (context.Context, context.CancelFunc) {
	return context.WithTimeout(r.Context(), brokerTimeout)
}

// self returns the relative URL of the page that r asks for.
func (r *request) self() string { return link(r.route, r.URL.Query()) }

// redirect keeps its target relative. http.Redirect would resolve it against a path that may have lost its prefix.
func (r *request) redirect(target string) error {
	r.w.Header().Set("Location", target)
	r.w.WriteHeader(http.StatusSeeOther)
	return nil
}

// link returns a relative URL. pairs are names and values that replace those in base. An empty value is left out.
func link(route string, base url.Values, pairs ...string) string {
	if query := with(base, pairs...).Encode(); query != "" {
		return "./" + url.PathEscape(route) + "?" + query
	}
	return "./" + url.PathEscape(route)
}

func with(base url.Values, pairs ...string) url.Values {
	values := url.Values{}
	maps.Copy(values, base)
	for i := 0; i+1 < len(pairs); i += 2 {
		if values.Set(pairs[i], pairs[i+1]); pairs[i+1] == "" {
			values.Del(pairs[i])
		}
	}
	return values
}
