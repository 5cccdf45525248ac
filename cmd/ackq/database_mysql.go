package main

import (
	"cmp"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/url"
	"regexp"
	"strings"

	"github.com/go-sql-driver/mysql"
)

// No error in this file quotes the address, or passes on an error of a parser, which might.

var (
	mysqlScheme = regexp.MustCompile(`^(?i:mysql|mariadb)://`)

	// mysqlNetwork marks the driver's own form, even if the rest of it is malformed.
	mysqlNetwork = regexp.MustCompile(`(^|@)(tcp[46]?|unix)\(`)

	// mysqlDSN is the driver's own form: the login, where to connect, and the settings. It is stricter than
	// the driver, which takes a part of the password for the host or the database if one of those is missing.
	mysqlDSN = regexp.MustCompile(`^(?s:(.*)@)?((?:(?:tcp[46]?|unix)(?:\([^()@]*\))?)?/[^/?@]*)(?:\?([^@]*))?$`)

	// tcpInURL matches the host in mysql://user@tcp(host:port)/database, as migration tools write it.
	tcpInURL = regexp.MustCompile(`([@/])tcp\(([^()@/]*)\)/`)

	loginSetting = regexp.MustCompile(`(?i)passw|pwd|^pass$|^user(name)?$`)
	sslSetting   = regexp.MustCompile(`(?i)^(use|require)?ssl`)
	settingName  = regexp.MustCompile(`^[\w.-]+$`)
)

func (a *app) openMySQL(address string) (*sql.DB, error) {
	cfg, err := mysqlConfig(address)
	if err != nil {
		return nil, usagef("--database or ACKQ_DATABASE_URL %w", err)
	}
	cfg.Timeout = cmp.Or(cfg.Timeout, a.timeout)
	cfg.Logger = slog.NewLogLogger(a.logger(slog.LevelWarn).With("driver", "mysql").Handler(), slog.LevelWarn) // its own would bypass errOut
	connector, err := mysql.NewConnector(cfg)
	if err != nil {
		return nil, usagef("--database or ACKQ_DATABASE_URL has settings that the MySQL driver refuses; leave out those after the ?")
	}
	return sql.OpenDB(connector), nil
}

// mysqlConfig reads a URL or the driver's own form. An error is the end of a sentence about the address.
func mysqlConfig(address string) (*mysql.Config, error) {
	split := splitMySQLDSN
	if mysqlScheme.MatchString(address) {
		split = splitMySQLURL
	}
	login, place, settings, err := split(address)
	if err != nil {
		return nil, err
	}
	settings = strings.ReplaceAll(settings, "/", "%2F") // as in loc=Europe/Paris; the driver splits at the last slash
	if err := checkMySQLSettings(settings); err != nil {
		return nil, err
	}
	cfg, err := mysql.ParseDSN(place + "?" + settings)
	switch {
	case err != nil:
		return nil, errors.New("has a database name or settings that the MySQL driver refuses; write a % as %25, and leave out the settings after the ?")
	case cfg.DBName == "":
		return nil, errors.New("names no database; add it after the host, as in mysql://user:password@host:port/database")
	}
	cfg.User = login.Username()
	cfg.Passwd, _ = login.Password()
	return cfg, nil
}

func splitMySQLDSN(address string) (login *url.Userinfo, place, settings string, _ error) {
	parts := mysqlDSN.FindStringSubmatch(address)
	if parts == nil {
		return nil, "", "", errors.New("is not of the form user:password@tcp(host:port)/database, or with unix(path) for a socket; write an @ after the host as %40")
	}
	user, password, _ := strings.Cut(parts[1], ":")
	return url.UserPassword(user, password), parts[2], parts[3], nil
}

func splitMySQLURL(address string) (login *url.Userinfo, place, settings string, _ error) {
	u, err := url.Parse(tcpInURL.ReplaceAllString(address, "$1$2/"))
	if err != nil || u.Hostname() == "" || strings.ContainsAny(u.Host, "(),") || strings.Contains(address, "#") || hasAtAfterHost(address) {
		return nil, "", "", errors.New("is not of the form mysql://user:password@host:port/database; " + percentEncode)
	}
	host := net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), "3306"))
	return u.User, "tcp(" + host + ")/" + url.PathEscape(strings.Trim(u.Path, "/")), u.RawQuery, nil
}

// checkMySQLSettings names the setting that is wrong. The driver sends each one that it does not know to the
// server as SET name = value. So "password" would be quoted in an error, or would even change the password.
func checkMySQLSettings(settings string) error {
	for setting := range strings.SplitSeq(settings, "&") {
		name, _, hasValue := strings.Cut(setting, "=")
		switch {
		case setting == "":
			continue
		case !hasValue || !settingName.MatchString(name):
			return errors.New("has a setting that is not of the form name=value; join the settings after the ? with &")
		case name == "strict": // the driver would panic
			return errors.New("has the setting strict, which the MySQL driver no longer has; leave it out")
		}
		switch cfg, err := mysql.ParseDSN("/?" + setting); {
		case err != nil && name == "tls", sslSetting.MatchString(name):
			return errors.New("has a TLS setting that the command does not know; use tls=true, tls=skip-verify or tls=preferred")
		case err != nil:
			return errors.New("has a value for the setting " + name + " that the MySQL driver refuses; correct it, or leave it out")
		case len(cfg.Params) > 0 && loginSetting.MatchString(name):
			return errors.New("has the user or the password among its settings; put them before the host, as user:password@")
		}
	}
	return nil
}

// explainMySQLLogin replaces the server's error for a refused login. That quotes the user, which
// includes the password if the colon between them was mistyped.
func explainMySQLLogin(err error) error {
	const accessDenied, accessDeniedNoPassword, pluginNotLoaded = 1045, 1698, 1524
	const refused = "the database refused the user or the password"
	switch {
	case errors.Is(err, &mysql.MySQLError{Number: accessDenied}), errors.Is(err, &mysql.MySQLError{Number: accessDeniedNoPassword}):
		return errors.New(refused)
	case errors.Is(err, &mysql.MySQLError{Number: pluginNotLoaded}): // MySQL 8.4 also says this of some users that do not exist
		return fmt.Errorf("%s: %w", refused, err)
	}
	return err
}
