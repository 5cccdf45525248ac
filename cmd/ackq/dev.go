package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/ackq/ackq/ackqtest"
)

func (a *app) devCommand() *cobra.Command {
	var addr string
	cmd := &cobra.Command{
		Use: "dev", Short: "Run a throwaway broker on a loopback port, and print its URL",
		Args: exactArgs(), ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, _ []string) error {
			b, err := ackqtest.Listen(addr)
			if err != nil {
				return fmt.Errorf("cannot listen; choose another address with --listen: %w", err)
			}
			defer b.Close()
			if url := withoutPassword(b.URL); a.json { // its login is every client's default
				_ = a.out.json(map[string]string{"url": url})
			} else {
				_ = a.out.linef("%s", url)
			}
			if err := a.out.Flush(); err != nil {
				return err
			}
			a.errOut.printf("this broker keeps everything in memory, and has RabbitMQ's default login; Ctrl-C ends it")
			<-cmd.Context().Done()
			return nil
		},
	}
	cmd.Flags().StringVar(&addr, "listen", "127.0.0.1:5672", "a loopback `address`; port 0 picks a free one")
	return cmd
}
