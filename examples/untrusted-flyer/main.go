// Command community is an example MCP server: a town's directory, with a memory of each resident, on SQLite.
//
//	community            serves the tools
//	community counters   prints what has reached the server and its database
//	community control    updates a row and restores it, to show that the counters work
package main

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"log"
	"os"

	"sallyport.dev/sallyport/examples/internal/serve"
)

func main() {
	address := flag.String("address", ":8080", "the `address` to listen on")
	file := flag.String("database", "/data/community.db", "the SQLite `file`, which is created if it is missing")
	flag.Parse()
	if err := run(context.Background(), flag.Arg(0), *address, *file); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, command, address, file string) error {
	database, err := openStore(ctx, file)
	if err != nil {
		return err
	}
	defer database.db.Close()
	switch command {
	case "":
		token, err := serve.ReadToken("COMMUNITY_TOKEN")
		if err != nil {
			return err
		}
		return serve.ListenUntilSignal(address, serve.NewHandler(newServer(database), token))
	case "counters":
		result, err := database.readCounters(ctx)
		if err != nil {
			return err
		}
		return json.NewEncoder(os.Stdout).Encode(result)
	case "control":
		return database.updateAndRestore(ctx)
	}
	return fmt.Errorf("unknown command %q: use counters, control or none", command)
}
