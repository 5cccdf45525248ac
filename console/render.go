package console

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"embed"
	"encoding/hex"
	"html/template"
	"io/fs"
	"net/http"
	"path"
	"strings"
	"time"
)

//go:embed templates assets
var files embed.FS

// pages holds the templates and the assets.
type pages struct {
	templates map[string]*template.Template
	assets    map[string][]byte
	version   string // of the assets; it is in their URLs, so a browser can keep them
}

// loadPages joins each file in templates with those whose names start with "shared-".
func loadPages() (*pages, error) {
	shared, err := template.New("").Funcs(templateFuncs()).ParseFS(files, "templates/shared-*.html")
	if err != nil {
		return nil, err
	}
	p, sum := &pages{templates: map[string]*template.Template{}, assets: map[string][]byte{}}, sha256.New()
	err = fs.WalkDir(files, ".", func(file string, entry fs.DirEntry, err error) error {
		switch name := path.Base(file); {
		case err != nil || entry.IsDir() || strings.HasPrefix(name, "shared-"):
		case path.Dir(file) == "assets":
			p.assets[name], err = files.ReadFile(file)
			sum.Write(p.assets[name])
		default:
			p.templates[strings.TrimSuffix(name, ".html")], err = template.Must(shared.Clone()).ParseFS(files, file)
		}
		return err
	})
	p.version = hex.EncodeToString(sum.Sum(nil)[:4])
	return p, err
}

// serveAsset reports whether r has asked for one.
func (p *pages) serveAsset(r *request) bool {
	content, ok := p.assets[r.route]
	if ok {
		r.w.Header().Set("Cache-Control", "private, max-age=86400")
		http.ServeContent(r.w, r.Request, r.route, time.Time{}, bytes.NewReader(content))
	}
	return ok
}

// A page is what a handler wants shown.
type page struct {
	Template, Title string
	Section         string // of the navigation
	Status          int    // 0 means 200
	Data            any    // for the Template

	// Live is the URL from which the page updates itself, or empty. Fast does that three times a second.
	Live string
	Fast bool
}

// A frame is a page with what all pages show.
type frame struct {
	page
	Version   string
	Operator  string
	MayChange bool
	HasOutbox bool
	Blocked   string // why the broker takes no messages
	Running   int    // jobs
	Notice    *jobView
}

func (c *Console) render(r *request, p page) error {
	f := frame{
		page: p, Version: c.pages.version, Operator: r.operator, MayChange: r.mayChange, HasOutbox: c.cfg.Outbox != nil,
		Blocked: c.conn.Status().Blocked, Running: c.jobs.running(),
	}
	if j := c.jobs.find(r.URL.Query().Get("done")); j != nil {
		f.Notice = j.view()
	}
	var html bytes.Buffer
	if err := c.pages.templates[p.Template].ExecuteTemplate(&html, "layout", f); err != nil {
		return err
	}
	r.w.Header().Set("Content-Type", "text/html; charset=utf-8")
	r.w.WriteHeader(cmp.Or(p.Status, http.StatusOK))
	_, _ = r.w.Write(html.Bytes()) // the browser has gone
	return nil
}
