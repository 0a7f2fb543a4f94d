package cli

import (
	"errors"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"sallyport.dev/sallyport/internal/audit"
	"sallyport.dev/sallyport/internal/cli/printer"
)

// addOutputFlag adds -o to cmd, and returns a pointer to its value.
func addOutputFlag(cmd *cobra.Command) *printer.Format {
	format := new(printer.Format)
	cmd.Flags().VarP(format, "output", "o", "Output format: json or yaml; the default is text")
	registerFlagCompletion(cmd, "output", cobra.FixedCompletions([]string{"json", "yaml"}, cobra.ShellCompDirectiveNoFileComp))
	return format
}

func registerFlagCompletion(cmd *cobra.Command, flagName string, complete cobra.CompletionFunc) {
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc(flagName, complete))
}

// addTimeFlags adds --since and --until to cmd, which set the time range of filter.
func addTimeFlags(cmd *cobra.Command, filter *audit.Filter) {
	cmd.Flags().Var((*timeValue)(&filter.Since), "since", "Only read records from this time on: an age such as 90m or 7d, a date (UTC), or an RFC 3339 time")
	cmd.Flags().Var((*timeValue)(&filter.Until), "until", "Only read records before this time")
}

// timeValue is a pflag.Value that accepts a time, a date or an age.
type timeValue time.Time

func (v *timeValue) Type() string   { return "time" }
func (v *timeValue) String() string { return "" }

func (v *timeValue) Set(text string) error {
	for _, layout := range []string{time.RFC3339, time.DateOnly} {
		if parsed, err := time.Parse(layout, text); err == nil {
			*v = timeValue(parsed)
			return nil
		}
	}
	age, err := time.ParseDuration(text)
	if days, ok := strings.CutSuffix(text, "d"); ok {
		var dayCount uint64
		dayCount, err = strconv.ParseUint(days, 10, 16)
		age = time.Duration(dayCount) * 24 * time.Hour
	}
	if err != nil || age < 0 {
		return errors.New("must be an age such as 90m or 7d, a date such as 2030-01-31, or a time such as 2030-01-31T09:00:00Z")
	}
	*v = timeValue(time.Now().Add(-age))
	return nil
}
