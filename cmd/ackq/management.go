package main

import (
	"cmp"
	"errors"
	"net/http"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ackq/ackq/check"
)

const managementURLUsage = "the management API's `URL`, such as http://localhost:15672 (default $ACKQ_MANAGEMENT_URL)"

var errHTTPArgument = errors.New("an argument is a URL; pass that with --management-url or ACKQ_MANAGEMENT_URL")

func isHTTPURL(text string) bool {
	return strings.HasPrefix(text, "http://") || strings.HasPrefix(text, "https://")
}

// addManagementFlags adds --management-url and --user to a command that can do without the management API.
// Call the result once the flags are parsed. It returns nil if no URL is given.
func (a *app) addManagementFlags(cmd *cobra.Command) (config func() (*check.Config, error)) {
	var cfg check.Config
	cmd.Flags().StringVar(&cfg.ManagementURL, "management-url", "", managementURLUsage)
	cmd.Flags().StringVar(&cfg.User, "user", "", "with the management API, also check the permissions of the workers' `user`")
	return func() (*check.Config, error) {
		switch err := a.completeManagement(&cfg); {
		case err == nil && cfg.ManagementURL == "" && cfg.User != "":
			return nil, usagef("--user is for the management API; give its URL with --management-url or ACKQ_MANAGEMENT_URL")
		case err != nil || cfg.ManagementURL == "":
			return nil, err
		}
		cfg.SkipPermissions = cfg.User == "" // --url has the operator's login, who need not be able to run a worker
		return &cfg, nil
	}
}

// completeManagement fills in what the environment and the common flags say about the management API.
func (a *app) completeManagement(cfg *check.Config) error {
	cfg.URL, cfg.Token = a.url, a.getenv("ACKQ_MANAGEMENT_TOKEN")
	cfg.ManagementURL = cmp.Or(cfg.ManagementURL, a.getenv("ACKQ_MANAGEMENT_URL"))
	tls, err := a.tlsConfig()
	cfg.HTTPClient = &http.Client{Timeout: a.timeout, Transport: &http.Transport{Proxy: http.ProxyFromEnvironment, TLSClientConfig: tls}}
	return err
}
