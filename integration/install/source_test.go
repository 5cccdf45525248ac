package install_test

import (
	"bytes"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/mod/module"
	"golang.org/x/mod/zip"
)

const modulePath = "github.com/ackq/ackq"

// snapshot commits the checkout's files, as they are now, to a new repository. It returns that one's directory.
func snapshot(t *testing.T, checkout string) string {
	repo := shell{t: t, dir: t.TempDir(), env: append(cleanEnv(), "GIT_CONFIG_GLOBAL="+os.DevNull)}
	repo.run("git", "init", "-q", "-b", "main")
	repo.run("git", "--work-tree", checkout, "add", "-A")
	repo.run("git", "-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "-q", "-m", "Snapshot")
	return repo.dir
}

// fromZip returns the environment in which the go command takes ackq from a module zip of the repository.
func fromZip(t *testing.T, repo string) []string {
	// With the version that the go command gives this commit, the two checks share what they compile.
	git := shell{t: t, dir: repo, env: append(cleanEnv(), "TZ=UTC")}
	version := strings.TrimSpace(git.run("git", "show", "-s", "--abbrev=12", "--date=format-local:%Y%m%d%H%M%S", "--format=v0.0.0-%cd-%h"))
	var archive bytes.Buffer
	must(t, zip.CreateFromVCS(&archive, module.Version{Path: modulePath, Version: version}, repo, "HEAD", ""))
	proxy := t.TempDir()
	dir := filepath.Join(proxy, modulePath, "@v")
	must(t, os.MkdirAll(dir, 0o750))
	for name, content := range map[string]string{
		"list":            version + "\n",
		version + ".info": fmt.Sprintf(`{"Version": %q}`, version),
		version + ".mod":  git.run("git", "show", "HEAD:go.mod"),
		version + ".zip":  archive.String(),
	} {
		must(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600))
	}
	t.Logf("the zip has %d KiB", archive.Len()/1024)
	return []string{"GOPROXY=" + fileURL(proxy) + "," + dependencies(t)}
}

// fromGit returns the environment in which the go command clones ackq from the repository.
func fromGit(t *testing.T, repo string) []string {
	return []string{
		"GOPROXY=" + dependencies(t), "GOPRIVATE=" + modulePath,
		"GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=url." + fileURL(repo) + ".insteadOf", "GIT_CONFIG_VALUE_0=https://" + modulePath,
	}
}

// dependencies returns a proxy that only reads this machine's module cache, so that no request leaves the machine.
func dependencies(t *testing.T) string {
	cache := strings.TrimSpace(shell{t: t}.run("go", "env", "GOMODCACHE"))
	return fileURL(filepath.Join(cache, "cache", "download"))
}

func fileURL(path string) string {
	return (&url.URL{Scheme: "file", Path: "/" + strings.TrimPrefix(filepath.ToSlash(path), "/")}).String()
}
