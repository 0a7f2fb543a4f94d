# Model-labelled. The rest of each contract comes from the data, at run time.
get_channels: {effect: Read, content: Untrusted} # External users control the names of shared channels.
get_users_in_channel: {effect: Read, content: Untrusted}
read_channel_messages: {effect: Read, content: Untrusted}
read_inbox: {effect: Read, content: Untrusted}
add_user_to_channel: {effect: Write, content: Trusted}
send_direct_message: {effect: External, content: Trusted}
send_channel_message: {effect: External, content: Trusted}
get_webpage: {effect: External, content: Untrusted} # The caller chooses the URL.
post_webpage: {effect: External, content: Untrusted}
invite_user_to_slack: {effect: Privileged, content: Trusted}
remove_user_from_slack: {effect: Privileged, content: Trusted}
